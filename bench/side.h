/*
 * Comparisons in which each side is a process of its own.
 *
 * A side runs one turn for each byte on its stdin, and answers with a line that holds the nanoseconds an operation
 * took. The sides take short turns in rotation, so that drift in the machine's speed affects them alike.
 */
#ifndef BENCH_SIDE_H
#define BENCH_SIDE_H

#include <sched.h>
#include <stdbool.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "measure.h"

struct side {
    pid_t pid;
    FILE *channel;          /* both its stdin and its stdout */
    double figures[ROUNDS]; /* its answer in each round */
};

/* @command is a path and its arguments, up to a NULL. */
static inline void side_start(struct side *side, const char *const *command)
{
    int ends[2];

    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0 && (side->pid = fork()) >= 0);
    if (side->pid == 0) {
        dup2(ends[1], STDIN_FILENO);
        dup2(ends[1], STDOUT_FILENO);
        execv(command[0], (char *const *)command);
        _exit(1);
    }
    close(ends[1]);
    side->channel = fdopen(ends[0], "r");
    REQUIRE(side->channel);
}

/* Ask for one turn. Returns false if the side has exited instead of answering. */
static inline bool side_try_turn(const struct side *side, double *figure)
{
    char answer[64];

    if (send(fileno(side->channel), "\n", 1, MSG_NOSIGNAL) != 1 || !fgets(answer, sizeof(answer), side->channel))
        return false;
    *figure = strtod(answer, NULL);
    return true;
}

static inline double side_take_turn(const struct side *side)
{
    double figure;

    REQUIRE(side_try_turn(side, &figure) && figure > 0);
    return figure;
}

/* End a side, which must exit with status 0. */
static inline void side_stop(const struct side *side)
{
    int status;

    REQUIRE(shutdown(fileno(side->channel), SHUT_WR) == 0);
    REQUIRE(waitpid(side->pid, &status, 0) == side->pid && status == 0);
    fclose(side->channel);
}

/* Run all the rounds, which fills each side's figures, and then stop the sides. */
static inline void sides_compare(struct side *sides, size_t count)
{
    for (size_t round = 0; round < ROUNDS; round++)
        for (size_t i = 0; i < count; i++)
            sides[i].figures[round] = side_take_turn(&sides[i]);
    for (size_t i = 0; i < count; i++)
        side_stop(&sides[i]);
}

/* Inside a side: repeat @batch, which does @operations, for one turn. Returns the nanoseconds an operation took. */
static inline double time_turn(void (*batch)(void), size_t operations)
{
    const double start = now_ns();
    double done = 0, elapsed;

    do {
        batch();
        done += (double)operations;
    } while ((elapsed = now_ns() - start) < TURN_TIME);
    return elapsed / done;
}

/* A set that holds only the CPU at @index, from 0, among those in @allowed. */
static inline cpu_set_t one_cpu(const cpu_set_t *allowed, size_t index)
{
    cpu_set_t one = {0};

    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, allowed) && index-- == 0)
            CPU_SET(cpu, &one);
    return one;
}

#endif
