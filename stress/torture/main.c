/*
 * Usage: torture SECONDS [PATTERN]
 *
 * Shares SECONDS among the rounds whose names match PATTERN: the tree, and a cache for each backend, monitor, reclaim
 * mode and load. The HOOKS and WIDE monitors have rounds only if libpincache-hooks is loaded. TEST_STEPS makes each
 * round go on until it has taken that many steps, and the variables of tests/support/harness.h apply.
 *
 * A seed fixes each thread's choices, but the schedule is the kernel's, so a failure may not come every time.
 */
#include <dlfcn.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <malloc.h>
#include <signal.h>

#include "actors.h"

enum {
    MAX_ROUNDS = 128,
    CROWD = 320,         /* threads */
    MIN_STEPS = 8,       /* for every thread, however slow the machine */
    PATIENCE = 120,      /* seconds past its end after which a round is taken to hang */
    PRINT_EVERY = 10,    /* seconds */
    MAX_GROWTH_MIB = 64, /* of resident memory in a round, however long it is */
};

typedef void step(void);

enum load {
    ROOMY,   /* limits that are never reached */
    TIGHT,   /* sometimes the bytes run out first, and sometimes the regions */
    CROWDED, /* hundreds of threads */
    LEASED,  /* thousands of leases take up nearly all of the limits */
    AGEING,  /* idle regions expire */
    LOADS,
};

struct round {
    char name[64];
    const struct backend_kind *kind; /* NULL for the tree */
    enum load load;
    struct pincache_config config;
};

struct pincache *cache;
struct pincache_config cache_config;

/* The threads of a round. Thread i repeats steps[i % count]. */
struct cast {
    step *const *steps;
    size_t count;
    pthread_barrier_t all_started;
    counter done;
};

static void act(struct crew *crew, size_t index)
{
    struct cast *const cast = crew->shared;

    pthread_barrier_wait(&cast->all_started);
    for (uint64_t steps = 0; steps < MIN_STEPS || !get(&crew->stopping); steps++) {
        cast->steps[index % cast->count]();
        tally(&cast->done);
    }
}

/* Run a thread for each of @steps, in enough copies to outnumber the cores; or CROWD threads in a crowded round. */
static void perform(const struct round *round, step *const *steps, size_t count, double seconds)
{
    const size_t copies = (size_t)sysconf(_SC_NPROCESSORS_ONLN) / count + 1, resident = status_of("RssAnon");
    const size_t threads = round->load == CROWDED && copies * count < CROWD ? CROWD : copies * count;
    const size_t allowed_kib = (round->load == CROWDED ? 1 : copies) * MAX_GROWTH_MIB * 1024;
    const char *const steps_given = getenv("TEST_STEPS");
    const uint64_t least_steps = steps_given ? strtoull(steps_given, NULL, 10) : 0;
    struct cast cast = {.steps = steps, .count = count};
    size_t growth = 0;
    struct crew crew;

    chaos_start(buffer_address(0), BUFFERS * BUFFER_SIZE);
    CHECK(pthread_barrier_init(&cast.all_started, NULL, (unsigned)threads + 1) == 0);
    crew_start(&crew, threads, act, &cast);
    pthread_barrier_wait(&cast.all_started);
    const double start = seconds_now();
    for (unsigned lines = 1, samples = 0; !samples || seconds_now() < start + seconds || get(&cast.done) < least_steps;
         samples++) {
        usleep(20000);
        const size_t now = status_of("RssAnon");

        growth = now > resident + growth ? now - resident : growth;
        REQUIRE(SANITIZED || growth <= allowed_kib, "P5: the library's memory keeps growing");
        if (seconds_now() > start + lines * PRINT_EVERY)
            printf("%9" PRIu64 " steps after %u s\n%-31s", get(&cast.done), lines++ * PRINT_EVERY, round->name);
        fflush(stdout);
    }
    crew_stop(&crew);
    chaos_stop();
    pthread_barrier_destroy(&cast.all_started);
    printf("%9" PRIu64 " steps %+5.1f MiB", get(&cast.done), (double)growth / 1024);
}

/*
 * In a crowd, each thread reads only now and then. A hundred busy readers on a few cores would make every grace period
 * last for seconds. Writers never wait for a grace period, so the nodes that they replace would pile up meanwhile.
 */
static void step_tree_crowd(void)
{
    step_tree_writer();
    if (one_in(8))
        step_tree_reader();
}

static void run_tree(const struct round *round, double seconds)
{
    static step *const steps[] = {step_tree_reader, step_tree_writer, step_tree_reader, step_tree_writer,
                                  step_tree_writer};
    static step *const crowd[] = {step_tree_crowd};

    tree_actors_begin();
    if (round->load == CROWDED)
        perform(round, crowd, ARRAY_SIZE(crowd), seconds);
    else
        perform(round, steps, ARRAY_SIZE(steps), seconds);
    printf(" %7" PRIu64 " retired\n", tree_actors_end());
}

static void perform_on_cache(const struct round *round, double seconds)
{
    /* Only a LEASED round runs the last of these. */
    static step *const everyone[] = {
        step_reader,  step_reader,  step_writer,    step_writer,    step_writer,   step_async,    step_pipeline,
        step_revoker, step_hoarder, step_allocator, step_allocator, step_progress, step_progress, step_visitor,
        step_pool,    step_pool,    step_sibling,   step_heap,      step_heap,     step_holder,
    };
    static step *const crowd[] = {step_writer, step_writer, step_writer,    step_writer,
                                  step_reader, step_async,  step_allocator, step_progress};

    if (round->load == CROWDED)
        perform(round, crowd, ARRAY_SIZE(crowd), seconds);
    else
        perform(round, everyone, ARRAY_SIZE(everyone) - (round->load != LEASED), seconds);
}

static void run_cache(const struct round *round, double seconds)
{
    struct pincache_stats stats = {.struct_size = sizeof(stats)};

    cache_config = round->config;
    CHECK(oracle_open(round->kind, &cache_config, step_in_callback, &cache) == 0);
    pool_actors_begin();
    if (round->load == LEASED)
        holder_actor_begin();
    perform_on_cache(round, seconds);
    holder_actor_end();
    pool_actors_end();
    cache_actors_end();
    async_actor_end();
    oracle_check_drained(cache);
    CHECK(pincache_get_stats(cache, &stats) == 0);
    REQUIRE(stats.hooks || stats.monitor != PINCACHE_MONITOR_KERNEL || !is_required("hooks"),
            "the hooks are not in force");
    printf(" %7" PRIu64 " hits %6" PRIu64 " pins %5" PRIu64 " merges %6" PRIu64 " evicted %6" PRIu64 " invalidated\n",
           stats.hits, stats.pins, stats.merges, stats.evictions, stats.invalidations);
    cache_actors_check_usable();
    if (round->load == AGEING)
        cache_actors_check_expiry();
    oracle_close(cache);
}

static void run(const struct round *round, double seconds)
{
    printf("%-31s", round->name);
    fflush(stdout);
    alarm((unsigned)seconds + PATIENCE);
    buffers_map(round->config.monitor);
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
    const int error = oracle_open(&mock_kind, &config, NULL, &cache);

    if (!error)
        oracle_close(cache);
    return works_here("monitor", -error);
}

static struct round cache_round(const struct backend_kind *kind, enum pincache_monitor monitor,
                                enum pincache_reclaim reclaim, enum load load)
{
    static const char *const monitors[] = {"auto", "kernel", "host", "off", "hooks", "wide"};
    static const struct {
        const char *name;
        size_t pages, device_pages, regions;
        unsigned idle_ms;
    } loads[] = {
        [ROOMY] = {"roomy", 1 << 16, 1 << 16, 4096, 0},
        [TIGHT] = {"tight", 96, 6, 32, 0},
        [CROWDED] = {"crowded", 1024, 64, 512, 0},
        [LEASED] = {"leased", HELD_LEASES + 128, 6, HELD_LEASES + 48, 0},
        [AGEING] = {"ageing", 1 << 16, 1 << 16, 4096, 3},
    };
    struct round round = {.kind = kind, .load = load};

    round.config = (struct pincache_config){
        .struct_size = sizeof(round.config),
        .monitor = monitor,
        .reclaim = reclaim,
        .max_bytes = loads[load].pages * PAGE,
        .max_regions = loads[load].regions,
        .max_idle_ms = loads[load].idle_ms,
        .max_device_bytes = loads[load].device_pages * PAGE,
    };
    snprintf(round.name, sizeof(round.name), "%s/%s/%s/%s", kind->name, monitors[monitor],
             reclaim == PINCACHE_RECLAIM_THREAD ? "thread" : "manual", loads[load].name);
    return round;
}

static size_t list_rounds(struct round *rounds)
{
    static const struct backend_kind *const kinds[] = {&mock_kind, &uring_kind, &verbs_kind};
    const bool hooked = dlopen("libpincache-hooks.so.0", RTLD_LAZY | RTLD_NOLOAD);
    const enum pincache_monitor last = hooked ? PINCACHE_MONITOR_WIDE : PINCACHE_MONITOR_OFF;
    size_t count = 0;

    rounds[count++] = (struct round){.name = "tree"};
    rounds[count++] = (struct round){.name = "tree/crowded", .load = CROWDED};
    for (size_t k = 0; k < ARRAY_SIZE(kinds); k++) {
        for (enum pincache_monitor monitor = PINCACHE_MONITOR_KERNEL; monitor <= last; monitor++) {
            /* The loads after TIGHT test the cache's own structures, so one backend is enough for them. */
            const enum load end = kinds[k] == &mock_kind && monitor != PINCACHE_MONITOR_OFF ? LOADS : TIGHT + 1;

            for (enum load load = ROOMY; load < end; load++) {
                rounds[count++] = cache_round(kinds[k], monitor, PINCACHE_RECLAIM_THREAD, load);
                rounds[count++] = cache_round(kinds[k], monitor, PINCACHE_RECLAIM_MANUAL, load);
            }
        }
    }
    return count;
}

/* Each facility is tried when a round first needs it, so that only what was asked for is reported as skipped. */
static bool can_run(const struct round *round)
{
    static const struct backend_kind *kind;
    static bool has_kind, asked_monitor, has_monitor;

    if (round->kind && round->kind != kind)
        has_kind = backend_works(kind = round->kind);
    if (round->config.monitor == PINCACHE_MONITOR_KERNEL && !asked_monitor) {
        asked_monitor = true;
        has_monitor = monitor_works();
    }
    return !round->kind || (has_kind && (has_monitor || round->config.monitor != PINCACHE_MONITOR_KERNEL));
}

static void on_hang_or_crash(int number)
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
    /* Otherwise the injected failures would fill the output with warnings. */
    setenv("PINCACHE_LOG", "off", 0);
    harness_init();
    draw(1); /* prints the seed */
    const struct sigaction action = {.sa_handler = on_hang_or_crash};
    CHECK(sigaction(SIGALRM, &action, NULL) == 0 && (SANITIZED || sigaction(SIGSEGV, &action, NULL) == 0));

    size_t matching = 0, count = 0;
    for (size_t i = 0, all = list_rounds(rounds); i < all; i++) {
        if (fnmatch(pattern, rounds[i].name, FNM_EXTMATCH) != 0)
            continue;
        matching++;
        if (can_run(&rounds[i]))
            rounds[count++] = rounds[i];
    }
    if (!matching) {
        fprintf(stderr, "torture: no round matches %s\n", pattern);
        return 2;
    }
    for (size_t i = 0; i < count; i++)
        run(&rounds[i], seconds / (double)count);
    printf("passed: %zu rounds, at most %zu KiB resident\n", count, status_of("VmHWM"));
    return 0;
}
