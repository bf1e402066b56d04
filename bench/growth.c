/*
 * growth [WORD]: how the cost of each public call grows with things other than its own work. WORD picks rows.
 *
 * Each figure comes from a fresh process, which builds one load at 1× or 100× and then times one call. Reclaim is
 * manual, so that all the work falls on the timed thread. A ratio over the target is marked in the table.
 */
#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "null_backend.h"

#define TARGET 4.0
#define BATCH_TIME 5e5
#define PAGE (64 * KIB) /* a whole number of pages on every machine */
#define RIGHTS PINCACHE_LOCAL_WRITE

/* The cache has room for this many regions beside those of the load. */
enum { SPARE = 256, BATCHES = 7 };

static struct pincache *cache;
static char *hot; /* a buffer that is cached */

void backend_pin(void)
{
}

/* A page that was never used, and that touches no other. */
static char *fresh_page(void)
{
    static uintptr_t last = (uintptr_t)1 << 44;

    return (char *)(last += 2 * PAGE);
}

static struct pincache *open_cache(size_t max_regions, size_t max_bytes)
{
    const struct pincache_backend backend = {.struct_size = sizeof(backend),
                                             .pin = null_pin,
                                             .unpin = null_unpin,
                                             .key = null_key,
                                             .flags = PINCACHE_BACKEND_MEMLOCK};
    const struct pincache_config config = {.struct_size = sizeof(config),
                                           .backend = &backend,
                                           .monitor = PINCACHE_MONITOR_HOST,
                                           .reclaim = PINCACHE_RECLAIM_MANUAL,
                                           .max_bytes = max_bytes,
                                           .max_regions = max_regions};
    struct pincache *made;

    REQUIRE(pincache_open(&config, &made) == 0);
    return made;
}

static struct pincache_lease *lease(const char *page)
{
    struct pincache_lease *held;

    REQUIRE(pincache_acquire(cache, page, PAGE, RIGHTS, &held) == 0);
    return held;
}

/* The loads. Each opens the cache. */

static void load_regions(size_t count)
{
    cache = open_cache(count + SPARE, AMPLE_BYTES);
    for (size_t i = 0; i < count; i++)
        pincache_release(lease(fresh_page()));
}

static void load_leases(size_t count)
{
    cache = open_cache(count + SPARE, AMPLE_BYTES);
    for (size_t i = 0; i < count; i++) {
        const char *const page = fresh_page();

        /* The lease that stays comes from a hit, as a runtime's mostly do. */
        pincache_release(lease(page));
        lease(page);
    }
}

static void load_dead(size_t count)
{
    load_leases(count);
    pincache_invalidate(cache, NULL, SIZE_MAX);
    while (pincache_progress(cache, 1024) > 0)
        continue;
}

static void *hit_and_exit(void *barrier)
{
    struct pincache_lease *const held = lease(hot);

    pthread_barrier_wait(barrier);
    pincache_release(held);
    return NULL;
}

/* Have @count threads use the cache at once, and exit. */
static void run_threads(size_t count)
{
    pthread_t *const threads = calloc(count, sizeof(*threads));
    pthread_barrier_t barrier;
    pthread_attr_t small;

    REQUIRE(threads && pthread_barrier_init(&barrier, NULL, (unsigned)count) == 0);
    REQUIRE(pthread_attr_init(&small) == 0 && pthread_attr_setstacksize(&small, 256 * KIB) == 0);
    pincache_release(lease(hot));
    for (size_t i = 0; i < count; i++)
        REQUIRE(pthread_create(&threads[i], &small, hit_and_exit, &barrier) == 0);
    for (size_t i = 0; i < count; i++)
        REQUIRE(pthread_join(threads[i], NULL) == 0);
    free(threads);
}

static void load_threads(size_t count)
{
    cache = open_cache(SPARE, AMPLE_BYTES);
    run_threads(count);
}

static void load_caches(size_t count)
{
    for (size_t i = 0; i < count; i++)
        load_regions(16);
}

/*
 * Cache @count regions at once, and flush them. That many need a large limit, so one long lease then takes up all of it
 * but SPARE pages.
 */
static void load_history(size_t count)
{
    cache = open_cache(AMPLE_REGIONS, count * PAGE);
    for (size_t i = 0; i < count; i++)
        pincache_release(lease(fresh_page()));
    REQUIRE(pincache_flush(cache) == 0);

    struct pincache_lease *ballast;
    REQUIRE(pincache_acquire(cache, (char *)((uintptr_t)1 << 40), (count - SPARE) * PAGE, RIGHTS, &ballast) == 0);
}

enum { REGIONS, LEASES, DEAD, THREADS, CACHES, HISTORY, LOADS };

static const struct {
    const char *title;
    void (*build)(size_t count);
    size_t count; /* at 1× */
} loads[LOADS] = {
    [REGIONS] = {"idle regions", load_regions, 600}, [LEASES] = {"leases", load_leases, 600},
    [DEAD] = {"dead but leased", load_dead, 1000},   [THREADS] = {"exited threads", load_threads, 20},
    [CACHES] = {"caches", load_caches, 2},           [HISTORY] = {"regions gone", load_history, 1000},
};

/* The calls. Each leaves the cache much as it found it. */

static void hit(void)
{
    pincache_release(lease(hot));
}

static void hit_keyed(void)
{
    struct pincache_keyed keyed;

    REQUIRE(pincache_acquire_keyed(cache, hot, PAGE, RIGHTS, &keyed) == 0 && keyed.key == KEY);
    pincache_release(keyed.lease);
}

static void hit_tagged(void)
{
    struct pincache_lease *held;

    REQUIRE(pincache_acquire_tagged(cache, hot - 4 * PAGE, PAGE, RIGHTS, 1, NULL, &held) == 0);
    pincache_release(held);
    REQUIRE(pincache_lookup_tagged(cache, hot - 4 * PAGE, PAGE, RIGHTS, 1, &held) == 0);
    pincache_release(held);
}

static void retain(void)
{
    struct pincache_lease *const held = lease(hot);

    REQUIRE(pincache_lease_region(held)->addr == hot);
    pincache_release(pincache_retain(held));
    pincache_release(held);
}

static void look_in_vain(void)
{
    struct pincache_lease *held;

    REQUIRE(pincache_lookup(cache, hot + PAGE, PAGE, RIGHTS, &held) == -ENOENT);
}

static void miss(void)
{
    const char *const page = fresh_page();

    pincache_release(lease(page));
    pincache_invalidate(cache, page, PAGE);
}

static void miss_and_evict(void)
{
    pincache_release(lease(fresh_page()));
}

static void miss_prefix(void)
{
    const char *const page = fresh_page();
    struct pincache_lease *held;
    size_t leased;

    REQUIRE(pincache_acquire_prefix(cache, page, PAGE, RIGHTS, &held, &leased) == 0);
    pincache_release(held);
}

static void on_done(void *pending, int error, struct pincache_lease *held)
{
    REQUIRE(error == 0);
    pincache_release(held);
    *(bool *)pending = false;
}

static void miss_async(void)
{
    struct pincache_lease *held;
    bool pending = true;

    REQUIRE(pincache_acquire_async(cache, fresh_page(), PAGE, RIGHTS, on_done, &pending, &held) == -EINPROGRESS);
    while (pending)
        REQUIRE(pincache_progress(cache, 16) >= 0 && sched_yield() == 0);
}

static void use_once(void)
{
    struct pincache_lease *held;

    REQUIRE(pincache_acquire(cache, hot, PAGE, RIGHTS | PINCACHE_UNCACHED, &held) == 0);
    pincache_release(held);
}

static void refuse(void)
{
    struct pincache_lease *held;
    int error;

    /* The first call leases all the room there is. */
    while ((error = pincache_acquire(cache, fresh_page(), PAGE, RIGHTS, &held)) == 0)
        continue;
    REQUIRE(error == -EAGAIN);
}

static void revoke_one(void)
{
    REQUIRE(pincache_revoke(lease(fresh_page())) == 0);
}

static void invalidate_nothing(void)
{
    pincache_invalidate(cache, hot + PAGE, PAGE);
}

static void invalidate_all(void)
{
    pincache_invalidate_all(hot + PAGE, PAGE);
}

static void progress(void)
{
    REQUIRE(pincache_progress(cache, 16) >= 0);
}

static void evict_one(void)
{
    miss_and_evict();
    REQUIRE(pincache_evict(cache, PAGE) >= 0);
}

static void flush_one(void)
{
    miss_and_evict();
    REQUIRE(pincache_flush(cache) == 0);
}

static void get_stats(void)
{
    REQUIRE(stats_of(cache).regions > 0);
}

static void get_fd(void)
{
    REQUIRE(pincache_fd(cache) >= 0);
}

static void dump(void)
{
    static FILE *nowhere;

    nowhere = nowhere ? nowhere : fopen("/dev/null", "w");
    REQUIRE(pincache_dump(cache, nowhere) == 0);
}

static void open_and_close(void)
{
    REQUIRE(pincache_close(open_cache(SPARE, AMPLE_BYTES)) == 0);
}

static const struct call {
    const char *title;
    void (*make)(void);
    unsigned warm_up; /* how many more untimed calls follow the first */
    unsigned work;    /* a bit for each load that is the call's own work, and so has no target */
} calls[] = {
    {"`acquire` that hits, `release`", hit, 0, 0},
    {"`acquire_keyed` that hits", hit_keyed, 0, 0},
    {"`acquire_tagged` and `lookup_tagged` that hit", hit_tagged, 0, 0},
    {"`retain`, `lease_region`", retain, 0, 0},
    {"`lookup` that fails", look_in_vain, 0, 0},
    {"`acquire` that misses, `invalidate`", miss, SPARE, 0},
    {"`acquire` that evicts", miss_and_evict, 2 * SPARE, 0},
    {"`acquire_prefix` that evicts", miss_prefix, 2 * SPARE, 0},
    {"`acquire_async` that misses", miss_async, 0, 0},
    {"`acquire` for one use", use_once, 0, 0},
    {"`acquire` refused with `-EAGAIN`", refuse, 0, 0},
    {"a miss, `revoke`", revoke_one, 0, 0},
    {"`invalidate` of nothing", invalidate_nothing, 0, 0},
    {"`invalidate_all` of nothing", invalidate_all, 0, 1 << CACHES},
    {"`progress` with nothing to do", progress, 0, 0},
    {"a miss, `evict`", evict_one, 0, 0},
    {"a miss, `flush`", flush_one, 0, 0},
    {"`get_stats`", get_stats, 0, 0},
    {"`fd`", get_fd, 0, 0},
    {"`dump`", dump, 0, 1 << REGIONS | 1 << LEASES | 1 << DEAD},
    {"`open` and `close` of another cache", open_and_close, 0, 0},
};

/* The mean time of a call, in the median batch. */
static double time_call(size_t load, size_t count, const struct call *call)
{
    double each[BATCHES];

    hot = fresh_page();
    loads[load].build(count);
    hit();
    for (size_t i = 0; i <= call->warm_up; i++)
        call->make();
    for (size_t batch = 0; batch < BATCHES; batch++) {
        const double start = now_ns();
        size_t made = 0;

        do {
            for (const size_t goal = 2 * made + 1; made < goal; made++)
                call->make();
        } while (now_ns() - start < BATCH_TIME);
        each[batch] = (now_ns() - start) / (double)made;
    }
    return median(each, BATCHES);
}

/* The median time of the next misses, after a long window has slid @count pages. It is STABLE if @tag is 0. */
static double time_sliding(uint64_t tag, size_t count)
{
    enum { TIMED = 51 };
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), length = 16384 * page;
    const char *window = fresh_page();
    double took[TIMED];

    cache = open_cache(AMPLE_REGIONS, AMPLE_BYTES);
    for (size_t i = 0; i < count + TIMED; i++, window += page) {
        const double start = now_ns();
        struct pincache_lease *held;

        REQUIRE((tag ? pincache_acquire_tagged(cache, window, length, RIGHTS, tag, NULL, &held)
                     : pincache_acquire(cache, window, length, RIGHTS | PINCACHE_STABLE, &held)) == 0);
        pincache_release(held);
        took[i % TIMED] = now_ns() - start;
    }
    return median(took, TIMED);
}

/* The late hit rate of random 1 MiB windows in 64 MiB under a limit of 256 MiB, after @threads have exited. */
static double window_hit_rate(size_t threads)
{
    enum { REQUESTS = 2000 };
    const char *const array = (char *)((uintptr_t)1 << 40);
    uint64_t early_hits = 0;

    hot = fresh_page();
    cache = open_cache(AMPLE_REGIONS, 256 * MIB);
    run_threads(threads);
    for (size_t i = 0; i < (size_t)2 * REQUESTS; i++) {
        struct pincache_lease *held;

        if (i == REQUESTS)
            early_hits = stats_of(cache).hits;
        REQUIRE(pincache_acquire(cache, array + random_below(63 * MIB), MIB, RIGHTS, &held) == 0);
        pincache_release(held);
    }
    return 100 * (double)(stats_of(cache).hits - early_hits) / REQUESTS;
}

static double *figures; /* at 1× and at 100×; shared with the children */

/* Returns true in a new child, which calls finish(); and false in the parent, once the child has exited. */
static bool in_child(void)
{
    const pid_t child = fork();
    int status;

    if (child == 0)
        return true;
    REQUIRE(child > 0 && waitpid(child, &status, 0) == child && status == 0);
    return false;
}

static void finish(size_t large, double figure)
{
    figures[large] = figure;
    _exit(0);
}

static void print_cell(bool has_target)
{
    const double ratio = figures[1] / figures[0];

    printf(" %.0f, %.1f×%s |", figures[0], ratio, !has_target ? " (its work)" : ratio > TARGET ? " (MISSED)" : "");
    fflush(stdout);
}

static void report_calls(const char *only)
{
    printf("| Nanoseconds at 1×, and growth at 100× (at most %g×) |", TARGET);
    for (size_t load = 0; load < LOADS; load++)
        printf(" %zu %s |", loads[load].count, loads[load].title);
    printf("\n| --- | --- | --- | --- | --- | --- | --- |\n");
    for (const struct call *call = calls; call < calls + sizeof(calls) / sizeof(*calls); call++) {
        if (!strstr(call->title, only))
            continue;
        printf("| %s |", call->title);
        fflush(stdout);
        for (size_t load = 0; load < LOADS; load++) {
            for (size_t large = 0; large < 2; large++)
                if (in_child())
                    finish(large, time_call(load, loads[load].count * (large ? 100 : 1), call));
            print_cell(!(call->work >> load & 1));
        }
        printf("\n");
    }
}

static void report_windows(void)
{
    printf("\n| Windows | At 1×, and at 100× |\n| --- | --- |\n");
    for (uint64_t tag = 0; tag < 2; tag++) {
        printf("| nanoseconds to slide a %s window by a page, after 100 such steps |", tag ? "tagged" : "`STABLE`");
        fflush(stdout);
        for (size_t large = 0; large < 2; large++)
            if (in_child())
                finish(large, time_sliding(tag, large ? 10000 : 100));
        print_cell(true);
        printf("\n");
    }
    fflush(stdout);
    for (size_t large = 0; large < 2; large++)
        if (in_child())
            finish(large, window_hit_rate(large ? 200 : 2));
    printf("| hits of random windows under a byte limit, after 2 threads have exited | %.1f%%, %.1f%%%s |\n",
           figures[0], figures[1], figures[1] < figures[0] - 5 ? " (MISSED)" : "");
}

int main(int argc, char **argv)
{
    figures = mmap(NULL, 2 * sizeof(*figures), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    REQUIRE(figures != MAP_FAILED);
    report_calls(argc > 1 ? argv[1] : "");
    if (argc == 1)
        report_windows();
    return 0;
}
