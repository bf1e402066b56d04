/*
 * Usage: torture SECONDS [PATTERN]
 *
 * Shares SECONDS among the rounds whose names match PATTERN: the tree, and a cache for each backend, monitor, reclaim
 * mode and size of limits. TEST_STEPS makes each round go on until it has taken that many steps, and the variables of
 * tests/support/harness.h apply.
 *
 * A seed fixes each thread's choices, but the schedule is the kernel's, so a failure may not come every time.
 */
#include <fnmatch.h>
#include <inttypes.h>
#include <malloc.h>
#include <signal.h>

#include "actors.h"

enum {
    MAX_ROUNDS = 64,
    MIN_STEPS = 8,       /* for every thread, however slow the machine */
    PATIENCE = 120,      /* seconds past its end after which a round is taken to hang */
    REPORT_EVERY = 10,   /* seconds */
    MAX_GROWTH_MIB = 64, /* of resident memory in a round, however long it is */
};

typedef void step(void);

struct round {
    char name[64];
    const struct backend_kind *kind; /* NULL for the tree */
    struct pincache_config config;
};

struct cast {
    step *const *steps;
    size_t count;
    counter done;
};

static void act(struct crew *crew, size_t index)
{
    struct cast *const cast = crew->shared;

    for (uint64_t steps = 0; steps < MIN_STEPS || !get(&crew->stopping); steps++) {
        cast->steps[index % cast->count]();
        tally(&cast->done);
    }
}

/* Run copies of the cast until there are more threads than cores. */
static void perform(const struct round *round, step *const *steps, size_t count, double seconds)
{
    const size_t copies = (size_t)sysconf(_SC_NPROCESSORS_ONLN) / count + 1, resident = status_of("RssAnon");
    const char *const steps_given = getenv("TEST_STEPS");
    const uint64_t least_steps = steps_given ? strtoull(steps_given, NULL, 10) : 0;
    const double start = seconds_now();
    struct cast cast = {steps, count, 0};
    size_t growth = 0;
    struct crew crew;

    chaos_start(buffer_address(0), BUFFERS * BUFFER_SIZE);
    crew_start(&crew, copies * count, act, &cast);
    for (unsigned reports = 1; seconds_now() < start + seconds || get(&cast.done) < least_steps;) {
        usleep(20000);
        const size_t now = status_of("RssAnon");

        growth = now > resident + growth ? now - resident : growth;
        REQUIRE(SANITIZED || growth <= copies * MAX_GROWTH_MIB * 1024, "P5: the library's memory keeps growing");
        if (seconds_now() > start + reports * REPORT_EVERY)
            printf("%9" PRIu64 " steps after %u s\n%-29s", get(&cast.done), reports++ * REPORT_EVERY, round->name);
        fflush(stdout);
    }
    crew_stop(&crew);
    chaos_stop();
    printf("%9" PRIu64 " steps %+5.1f MiB", get(&cast.done), (double)growth / 1024);
}

static void run_tree(const struct round *round, double seconds)
{
    static step *const steps[] = {step_tree_reader, step_tree_writer, step_tree_reader, step_tree_writer,
                                  step_tree_writer};

    tree_actors_begin();
    perform(round, steps, ARRAY_SIZE(steps), seconds);
    printf(" %7" PRIu64 " retired\n", tree_actors_end());
}

static void run_cache(const struct round *round, double seconds)
{
    static step *const steps[] = {step_reader,   step_reader,   step_writer,    step_writer,
                                  step_writer,   step_hoarder,  step_allocator, step_allocator,
                                  step_progress, step_progress, step_visitor,   step_pool,
                                  step_pool,     step_sibling,  step_heap,      step_heap};
    struct pincache_stats stats = {.struct_size = sizeof(stats)};
    struct pincache *cache;

    CHECK(oracle_open(round->kind, &round->config, step_in_callback, &cache) == 0);
    cache_actors_begin(cache, &round->config);
    pool_actors_begin(cache);
    heap_actor_begin(cache, round->config.monitor);
    perform(round, steps, ARRAY_SIZE(steps), seconds);
    pool_actors_end();
    cache_actors_end();
    oracle_check_drained(cache);
    CHECK(pincache_get_stats(cache, &stats) == 0);
    REQUIRE(stats.hooks || stats.monitor != PINCACHE_MONITOR_KERNEL || !is_required("hooks"),
            "the hooks are not in force");
    printf(" %7" PRIu64 " hits %6" PRIu64 " pins %5" PRIu64 " merges %6" PRIu64 " evicted %6" PRIu64 " invalidated\n",
           stats.hits, stats.pins, stats.merges, stats.evictions, stats.invalidations);
    cache_actors_check_usable();
    oracle_close(cache);
}

static void run(const struct round *round, double seconds)
{
    printf("%-29s", round->name);
    fflush(stdout);
    alarm((unsigned)seconds + PATIENCE);
    buffers_map(round->config.monitor == PINCACHE_MONITOR_HOST);
    if (round->kind) {
        CHECK(round->kind->start() == 0);
        run_cache(round, seconds);
        round->kind->stop();
    } else {
        run_tree(round, seconds);
    }
    buffers_unmap();
    malloc_trim(0);
}

static bool backend_works(const struct backend_kind *kind)
{
    const int error = kind->start();

    if (!error)
        kind->stop();
    return works_here(kind->name, error);
}

static bool monitor_works(void)
{
    const struct pincache_config config = {.struct_size = sizeof(config), .monitor = PINCACHE_MONITOR_KERNEL};
    struct pincache *cache;
    const int error = oracle_open(&mock_kind, &config, NULL, &cache);

    if (!error)
        oracle_close(cache);
    return works_here("monitor", -error);
}

static struct round cache_round(const struct backend_kind *kind, enum pincache_monitor monitor,
                                enum pincache_reclaim reclaim, bool tight)
{
    static const char *const monitors[] = {"auto", "kernel", "host", "off"};
    struct round round = {.kind = kind, .config = {sizeof(round.config), .monitor = monitor, .reclaim = reclaim}};

    /* The tight ones are such that sometimes the bytes run out first, and sometimes the regions. */
    round.config.max_bytes = (tight ? 96 : 1 << 16) * PAGE;
    round.config.max_regions = tight ? 32 : 4096;
    snprintf(round.name, sizeof(round.name), "%s/%s/%s/%s", kind->name, monitors[monitor],
             reclaim == PINCACHE_RECLAIM_THREAD ? "thread" : "manual", tight ? "tight" : "roomy");
    return round;
}

static size_t plan(struct round *rounds, const char *pattern)
{
    static const struct backend_kind *const kinds[] = {&mock_kind, &uring_kind, &verbs_kind};
    const enum pincache_monitor first = monitor_works() ? PINCACHE_MONITOR_KERNEL : PINCACHE_MONITOR_HOST;
    size_t count = 0, kept = 0;

    rounds[count++] = (struct round){.name = "tree"};
    for (size_t k = 0; k < ARRAY_SIZE(kinds); k++) {
        if (!backend_works(kinds[k]))
            continue;
        for (enum pincache_monitor monitor = first; monitor <= PINCACHE_MONITOR_OFF; monitor++)
            for (unsigned i = 0; i < 4; i++)
                rounds[count++] =
                    cache_round(kinds[k], monitor, i / 2 ? PINCACHE_RECLAIM_MANUAL : PINCACHE_RECLAIM_THREAD, i % 2);
    }
    for (size_t i = 0; i < count; i++)
        if (fnmatch(pattern, rounds[i].name, FNM_EXTMATCH) == 0)
            rounds[kept++] = rounds[i];
    return kept;
}

static void hung(int number)
{
    check_failed(__FILE__, __LINE__, number == SIGALRM ? "P2: the round hangs" : "the program crashed");
}

int main(int argc, char **argv)
{
    const char *const pattern = argc > 2 ? argv[2] : "*";
    struct round rounds[MAX_ROUNDS];
    char *rest = NULL;
    const double seconds = argc > 1 ? strtod(argv[1], &rest) : 0;

    if (argc > 3 || !(seconds > 0 && seconds < 1e9) || *rest) {
        fputs("usage: torture SECONDS [PATTERN], such as: torture 60 'mock/kernel/*'\n", stderr);
        return 2;
    }
    /* Each injected failure would get its warning. */
    setenv("PINCACHE_LOG", "off", 0);
    harness_init();
    draw(1); /* prints the seed */
    const struct sigaction action = {.sa_handler = hung};
    CHECK(sigaction(SIGALRM, &action, NULL) == 0 && (SANITIZED || sigaction(SIGSEGV, &action, NULL) == 0));

    const size_t count = plan(rounds, pattern);
    if (!count) {
        fprintf(stderr, "torture: no round that works here matches %s\n", pattern);
        return 2;
    }
    for (size_t i = 0; i < count; i++)
        run(&rounds[i], seconds / (double)count);
    printf("passed: %zu rounds, at most %zu KiB resident\n", count, status_of("VmHWM"));
    return 0;
}
