/* One side of a comparison: a process that runs a turn for each byte on its stdin, and answers with a line. */
#ifndef BENCH_SIDE_H
#define BENCH_SIDE_H

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "measure.h"

struct side {
    pid_t pid;
    FILE *channel;          /* both its stdin and its stdout */
    char answer[64];        /* to its last turn; it begins with the figure */
    double figures[ROUNDS]; /* for the caller to fill */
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

static inline double side_take_turn(struct side *side)
{
    REQUIRE(send(fileno(side->channel), "\n", 1, MSG_NOSIGNAL) == 1);
    REQUIRE(fgets(side->answer, sizeof(side->answer), side->channel));
    return strtod(side->answer, NULL);
}

static inline void side_finish(const struct side *side)
{
    int status;

    REQUIRE(shutdown(fileno(side->channel), SHUT_WR) == 0);
    REQUIRE(waitpid(side->pid, &status, 0) == side->pid && status == 0);
    fclose(side->channel);
}

#endif
