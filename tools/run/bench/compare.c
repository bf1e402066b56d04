/*
 * Usage: compare PINCACHE-RUN WORKER [UCX-LIBRARY-DIRECTORY]
 *
 * Print the table of docs/pincache-run.md. The sides of a row are processes that are set up at once and take turns.
 */
#include <fcntl.h>
#include <stdbool.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench/measure.h"

#define NO_CACHE "UCX_RCACHE_ENABLE=n UCX_IB_REG_METHODS=direct UCX_MEM_EVENTS=n UCX_WARN_UNUSED_ENV_VARS=n"

struct row {
    unsigned buffers, threads;
    double target; /* 0: none */
};

struct side {
    const char *command; /* for the shell, in which $1 is pincache-run and $2 the worker */
    bool cached;         /* checked against the device's count */
    pid_t process;
    int requests;
    FILE *answers;
    double times[ROUNDS];
};

static char **arguments;

static void start(struct side *side, const char *setting, struct row row)
{
    char script[512];
    int requests[2], answers[2];

    snprintf(script, sizeof(script), "FAKE_VERBS_FREE=1 %s %s %u %u", setting, side->command, row.buffers, row.threads);
    REQUIRE(pipe2(requests, O_CLOEXEC) == 0 && pipe2(answers, O_CLOEXEC) == 0 && (side->process = fork()) >= 0);
    if (side->process == 0) {
        dup2(requests[0], STDIN_FILENO);
        dup2(answers[1], STDOUT_FILENO);
        execl("/bin/sh", "sh", "-c", script, "sh", arguments[1], arguments[2], arguments[3], NULL);
        _exit(127);
    }
    close(requests[0]);
    close(answers[1]);
    side->requests = requests[1];
    side->answers = fdopen(answers[0], "r");
}

static void take_turn(struct side *side, size_t round)
{
    unsigned long registrations;

    REQUIRE(write(side->requests, "", 1) == 1);
    REQUIRE(fscanf(side->answers, "%lf %lu", &side->times[round], &registrations) == 2);
    REQUIRE(side->cached == (registrations == 0));
}

static void stop(const struct side *side)
{
    int status;

    close(side->requests);
    REQUIRE(waitpid(side->process, &status, 0) == side->process && status == 0);
    fclose(side->answers);
}

/* The first side is ours, and the second is what it is measured against. */
static void print_row(const char *name, const char *setting, struct row row, struct side *sides, size_t count)
{
    for (size_t i = 0; i < count; i++)
        start(&sides[i], setting, row);
    for (size_t round = 0; round < ROUNDS; round++)
        for (size_t i = 0; i < count; i++)
            take_turn(&sides[i], round);
    for (size_t i = 0; i < count; i++)
        stop(&sides[i]);

    const double ratio = median_ratio(sides[0].times, sides[1].times);
    printf("| %s | %u | %u | %.0f | %.0f | %.2f× | ", name, row.buffers, row.threads, median(sides[0].times, ROUNDS),
           median(sides[1].times, ROUNDS), ratio);
    if (row.target)
        printf("%g×%s", row.target, ratio > row.target ? ", MISSED" : "");
    printf(" | ");
    if (count > 2)
        printf("%.0f", median(sides[2].times, ROUNDS));
    printf(" |\n");
    fflush(stdout);
}

static void compare_ucx(const char *name, const char *setting)
{
    static const struct row rows[] = {{1, 1, 1.2}, {1000, 1, 1.2}, {1, 2, 0}};
    struct side sides[] = {
        {.command = "\"$1\" \"$2\" ucx", .cached = true},
        {.command = NO_CACHE " \"$2\" ucx"},
        {.command = "\"$2\" ucx", .cached = true},
    };

    for (size_t i = 0; i < sizeof(rows) / sizeof(rows[0]); i++)
        print_row(name, setting, rows[i], sides, 3);
}

int main(int argc, char **argv)
{
    static const struct row rows[] = {{1, 1, 4}, {1000, 1, 4}, {1, 2, 4}};
    struct side sides[] = {{.command = "\"$1\" \"$2\" verbs", .cached = true},
                           {.command = "\"$2\" host", .cached = true}};

    REQUIRE(argc == 3 || argc == 4);
    arguments = argv;
    /* The fake device pins nothing, so the caches need not keep to RLIMIT_MEMLOCK. */
    setenv("PINCACHE_MAX_BYTES", "unlimited", 1);
    puts("| Stack | Buffers | Threads | pincache-run, ns | Baseline, ns | Ratio | Target | Its own cache, ns |\n"
         "| --- | --- | --- | --- | --- | --- | --- | --- |");
    fflush(stdout);
    for (size_t i = 0; i < sizeof(rows) / sizeof(rows[0]); i++)
        print_row("plain verbs", "", rows[i], sides, 2);
    compare_ucx("the system's UCX", "");
    if (argc == 4)
        compare_ucx("UCX 1.22", "LD_LIBRARY_PATH=\"$3\"");
    return 0;
}
