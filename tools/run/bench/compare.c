/*
 * Usage: compare PINCACHE-RUN WORKER [UCX-LIBRARY-DIRECTORY]
 *
 * Print the table of docs/pincache-run.md.
 */
#include "bench/side.h"
#include "src/base/compiler.h"

#define NO_CACHE "UCX_RCACHE_ENABLE=n UCX_IB_REG_METHODS=direct UCX_MEM_EVENTS=n UCX_WARN_UNUSED_ENV_VARS=n"

struct row {
    unsigned buffers, threads;
    double target; /* 0: none */
};

enum { OURS, BASELINE, OWN_CACHE, MAX_SIDES };

static char **arguments;

/* @setting and @command are for the shell, in which $1 to $3 are this program's arguments. */
static void start(struct side *side, const char *setting, const char *command, struct row row)
{
    char script[512];

    snprintf(script, sizeof(script), "FAKE_VERBS_FREE=1 %s %s %u %u", setting, command, row.buffers, row.threads);
    side_start(side, (const char *[]){"/bin/sh", "-c", script, "sh", arguments[1], arguments[2], arguments[3], NULL});
}

static void print_row(const char *name, const char *setting, struct row row, const char *const commands[MAX_SIDES])
{
    const size_t count = commands[OWN_CACHE] ? MAX_SIDES : OWN_CACHE;
    struct side sides[MAX_SIDES];

    for (size_t i = 0; i < count; i++)
        start(&sides[i], setting, commands[i], row);
    sides_compare(sides, count);

    const double ratio = median_ratio(sides[OURS].figures, sides[BASELINE].figures);
    printf("| %s | %u | %u | %.0f | %.0f | %.2f× | ", name, row.buffers, row.threads,
           median(sides[OURS].figures, ROUNDS), median(sides[BASELINE].figures, ROUNDS), ratio);
    if (row.target)
        printf("%g×%s", row.target, ratio > row.target ? ", MISSED" : "");
    printf(" | ");
    if (count > OWN_CACHE)
        printf("%.0f", median(sides[OWN_CACHE].figures, ROUNDS));
    printf(" |\n");
    fflush(stdout);
}

static void compare_ucx(const char *name, const char *setting)
{
    static const struct row rows[] = {{1, 1, 1.2}, {1000, 1, 1.2}, {1, 2, 0}};
    static const char *const commands[MAX_SIDES] = {
        [OURS] = "\"$1\" \"$2\" ucx hits",
        [BASELINE] = NO_CACHE " \"$2\" ucx misses",
        [OWN_CACHE] = "\"$2\" ucx hits",
    };

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++)
        print_row(name, setting, rows[i], commands);
}

int main(int argc, char **argv)
{
    static const struct row rows[] = {{1, 1, 4}, {1000, 1, 4}, {1, 2, 4}};
    static const char *const commands[MAX_SIDES] = {
        [OURS] = "\"$1\" \"$2\" verbs hits", [BASELINE] = "\"$2\" host hits"};

    REQUIRE(argc == 3 || argc == 4);
    arguments = argv;
    /* The fake device pins nothing, so the caches need not keep to RLIMIT_MEMLOCK. */
    setenv("PINCACHE_MAX_BYTES", "unlimited", 1);
    puts("| Stack | Buffers | Threads | pincache-run, ns | Baseline, ns | Ratio | Target | Its own cache, ns |\n"
         "| --- | --- | --- | --- | --- | --- | --- | --- |");
    fflush(stdout);
    for (size_t i = 0; i < ARRAY_SIZE(rows); i++)
        print_row("plain verbs", "", rows[i], commands);
    compare_ucx("the system's UCX", "");
    if (argc == 4)
        compare_ucx("UCX 1.22", "LD_LIBRARY_PATH=\"$3\"");
    return 0;
}
