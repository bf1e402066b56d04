/*
 * The promise that lookups never block (P1). A victim thread is frozen inside each public call in turn. Meanwhile the
 * main thread's hits, asynchronous misses, searches and invalidations must complete.
 *
 * A timer's signal freezes the victim at any instruction. The victim also freezes itself at weak points, as a timer
 * seldom meets such a short window. If the main thread blocks, the test misses its deadline. If the main thread even
 * asks for a lock, the test fails.
 */
#include <pincache/pool.h>
#include <pincache/tree.h>
#include <semaphore.h>
#include <signal.h>
#include <time.h>

#include "support/recorder.h"
#include "taps.h"

enum { FREEZES = 60, INTERVALS = 100, PAGES = 8 };

static struct recorder *recorder;
static struct pincache_tree *tree;
static char *memory; /* page 0 is always cached, 2 is the main thread's, and from 4 on are the victim's */
static FILE *nowhere;
static sem_t frozen, thawed;
static counter wanted; /* 1 when the main thread is ready for the next freeze */
static counter finished, calls_made;
static counter async_started, async_completed;

/* Whether the victim is inside the call under test, and after how many more weak points it freezes there (0: never). */
static _Thread_local volatile sig_atomic_t inside, points_to_go;
static _Thread_local bool must_not_lock;

#define INSIDE(call) (inside = 1, (void)(call), inside = 0)

static void wait_for(sem_t *semaphore)
{
    while (sem_wait(semaphore))
        continue;
}

static void freeze(int unused)
{
    const int saved_errno = errno;

    (void)unused;
    /* Pairs with observe(). */
    if (inside && atomic_exchange_explicit(&wanted, 0, memory_order_acquire)) {
        sem_post(&frozen);
        wait_for(&thawed);
    }
    errno = saved_errno;
}

static void at_weak_point(const char *name)
{
    const bool took_a_lock = must_not_lock && strcmp(name, "lock") == 0;

    CHECK(!took_a_lock);
    if (inside && points_to_go && --points_to_go == 0)
        freeze(0);
}

static char *page(size_t number)
{
    return memory + number * PAGE;
}

static void call_hit(void)
{
    struct pincache_lease *lease;

    INSIDE(CHECK(pincache_acquire(recorder->cache, page(0), PAGE, 0, &lease) == 0));
    pincache_release(lease);
}

static void call_lookup(void)
{
    struct pincache_lease *lease = NULL;

    INSIDE(pincache_lookup(recorder->cache, page(0), PAGE, 0, &lease));
    pincache_release(lease);
    INSIDE(CHECK(pincache_lookup(recorder->cache, page(1), PAGE, 0, &lease) == -ENOENT));
}

static void call_miss(void)
{
    pincache_invalidate(recorder->cache, page(4), 4 * PAGE);
    INSIDE(use(recorder, page(4), 2 * PAGE, 0));
    INSIDE(use(recorder, page(5), 3 * PAGE, 0));
}

static void completed(void *context, int error, struct pincache_lease *lease)
{
    CHECK(!error);
    pincache_release(lease);
    bump(context);
}

/* Each is a miss, on a page that no call has asked for. */
static void start_async_miss(void)
{
    struct pincache_lease *lease;

    CHECK(pincache_acquire_async(recorder->cache, lone_page(bump(&async_started)), PAGE, PINCACHE_STABLE, completed,
                                 &async_completed, &lease) == -EINPROGRESS);
}

static void complete_async_misses(void)
{
    WAIT_UNTIL(pincache_progress(recorder->cache, 100) >= 0 && get(&async_completed) == get(&async_started));
}

static void call_async(void)
{
    INSIDE(start_async_miss());
    INSIDE(complete_async_misses());
}

static void call_prefix_keyed_and_revoke(void)
{
    struct pincache_keyed keyed;
    struct pincache_lease *lease;
    size_t leased;

    INSIDE(CHECK(pincache_acquire_prefix(recorder->cache, page(4), PAGE, 0, &lease, &leased) == 0));
    INSIDE(CHECK(pincache_acquire_keyed(recorder->cache, page(4), PAGE, 0, &keyed) == 0));
    INSIDE(pincache_revoke(keyed.lease));
    INSIDE(pincache_revoke(lease));
}

static void call_tagged(void)
{
    static uint64_t tag;
    struct pincache_lease *lease;

    INSIDE(CHECK(pincache_acquire_tagged(recorder->cache, page(4), PAGE, 0, ++tag, NULL, &lease) == 0));
    pincache_release(lease);
    INSIDE(CHECK(pincache_lookup_tagged(recorder->cache, page(4), PAGE, 0, tag, &lease) == 0));
    pincache_release(lease);
}

static void call_retain_and_release(void)
{
    struct pincache_lease *const shared = lease_on(recorder, page(0), PAGE, 0);
    struct pincache_lease *const own = lease_on(recorder, page(4), PAGE, PINCACHE_UNCACHED);

    for (unsigned i = 0; i < 32; i++)
        INSIDE(pincache_release(pincache_retain(shared)));
    INSIDE(pincache_release(shared));
    INSIDE(pincache_release(own));
}

static void call_invalidate(void)
{
    use(recorder, page(4), PAGE, 0);
    INSIDE(pincache_invalidate(recorder->cache, page(4), PAGE));
    use(recorder, page(4), PAGE, 0);
    INSIDE(pincache_invalidate_all(page(4), PAGE));
}

static void call_progress(void)
{
    use(recorder, page(4), PAGE, 0);
    pincache_invalidate(recorder->cache, page(4), PAGE);
    INSIDE(pincache_progress(recorder->cache, 100));
}

static void call_evict_and_flush(void)
{
    use(recorder, page(4), PAGE, 0);
    INSIDE(pincache_evict(recorder->cache, PAGE));
    use(recorder, page(4), PAGE, 0);
    INSIDE(pincache_flush(recorder->cache));
}

static void call_stats_and_dump(void)
{
    INSIDE(stats_of(recorder->cache));
    INSIDE(pincache_dump(recorder->cache, nowhere));
}

static void call_open_and_close(void)
{
    struct recorder *other;

    INSIDE(other = open_threaded());
    use(other, page(4), PAGE, 0);
    INSIDE(recorder_close(other));
}

static void call_pool(void)
{
    const struct pincache_pool_config config = {.struct_size = sizeof(config), .segment_size = 4 * PAGE};
    struct pincache_pool *pool;
    void *block;

    INSIDE(CHECK(pincache_pool_create(recorder->cache, &config, &pool) == 0));
    INSIDE(CHECK(pincache_pool_alloc(pool, 100, 0, &block, NULL) == 0));
    INSIDE(CHECK(pincache_pool_realloc(pool, &block, 200, NULL) == 0));
    INSIDE(CHECK(pincache_pool_free(pool, block) == 0));
    INSIDE(pincache_pool_compact(pool));
    INSIDE(pincache_pool_destroy(pool));
}

static void call_tree_updates(void)
{
    INSIDE(CHECK(pincache_tree_insert(tree, 55, 56, NULL, 0) == 0));
    INSIDE(CHECK(pincache_tree_delete(tree, 55, 56, NULL) == 0));
}

static int count_one(uintptr_t base, uintptr_t bound, void *value, void *context)
{
    *(size_t *)context += value == &tree && base == bound;
    return 0;
}

static void search_the_tree(void)
{
    void *values[INTERVALS];
    size_t count = 0;

    pincache_read_lock();
    CHECK(pincache_tree_find(tree, 50, 1, values) == 0 && values[0] == &tree);
    pincache_read_unlock();
    CHECK(pincache_tree_find_all(tree, 0, SIZE_MAX, values, INTERVALS) == INTERVALS);
    CHECK(pincache_tree_iterate(tree, 0, SIZE_MAX, true, count_one, &count) == 0 && count == INTERVALS);
    CHECK(pincache_tree_size(tree) >= INTERVALS && pincache_tree_covered_bytes(tree) >= INTERVALS);
}

static void call_tree_searches(void)
{
    INSIDE(search_the_tree());
    INSIDE(pincache_tree_dump_range(tree, 0, 100, NULL, nowhere));
}

static void call_tree_lifetime(void)
{
    struct pincache_tree *other;

    INSIDE(CHECK(pincache_tree_create(NULL, NULL, &other) == 0));
    INSIDE(pincache_tree_clean(tree));
    INSIDE(pincache_tree_destroy(other));
}

static void *first_call(void *unused)
{
    (void)unused;
    points_to_go = 1;
    call_hit();
    return NULL;
}

static void call_from_a_new_thread(void)
{
    join(spawn(first_call, NULL));
}

struct victim {
    void (*call)(void);
    struct random random;
};

static void *suffer(void *argument)
{
    struct victim *const victim = argument;
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGUSR1, ._sigev_un._tid = gettid()};
    struct itimerspec left;
    timer_t timer;

    CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    while (!get(&finished)) {
        const struct itimerspec soon = {.it_value.tv_nsec = 1 + (long)random_below(&victim->random, 200000)};

        CHECK(timer_gettime(timer, &left) == 0);
        if (!left.it_value.tv_nsec)
            CHECK(timer_settime(timer, 0, &soon, NULL) == 0);
        for (unsigned i = 0; i < 8 && !get(&finished); i++) {
            /* With these odds, about half of the freezes are at weak points, and half by the timer. */
            points_to_go = random_below(&victim->random, 64) ? 0 : 1 + (int)random_below(&victim->random, 16);
            victim->call();
            bump(&calls_made);
        }
    }
    CHECK(timer_delete(timer) == 0);
    return NULL;
}

static void go_on_beside_the_victim(bool watched)
{
    struct pincache_lease *lease;

    must_not_lock = true;
    CHECK(pincache_lookup(recorder->cache, page(0), PAGE, 0, &lease) == 0);
    pincache_release(pincache_retain(lease));
    pincache_release(lease);
    CHECK(pincache_acquire(recorder->cache, page(0) + 1, 1, 0, &lease) == 0);
    pincache_release(lease);
    CHECK(pincache_acquire_async(recorder->cache, page(0), PAGE, 0, completed, NULL, &lease) == 0);
    pincache_release(lease);
    start_async_miss();

    search_the_tree();
    CHECK(pincache_tree_insert(tree, 57, 58, NULL, 0) == 0 && pincache_tree_delete(tree, 57, 58, NULL) == 0);

    CHECK(is_cached(recorder, page(2), PAGE, 0));
    if (watched)
        CHECK(madvise(page(2), PAGE, MADV_DONTNEED) == 0);
    else
        pincache_invalidate(recorder->cache, page(2), PAGE);
    CHECK(!is_cached(recorder, page(2), PAGE, 0));
    pincache_invalidate_all(page(2), PAGE);
    /* The monitor's thread must get to the end of its event as well. */
    WAIT_UNTIL(is_cached(recorder, page(0), PAGE, 0));
    must_not_lock = false;
}

/*
 * Lease page 2, so that the victim cannot evict it. An eviction that scanned the leases just before ours was taken may
 * still kill the region. So wait for the victim's call to end, and start again if the region has gone.
 */
static struct pincache_lease *lease_own_page(void)
{
    for (;;) {
        struct pincache_lease *const lease = lease_on(recorder, page(2), PAGE, 0);
        const uint64_t calls = get(&calls_made);

        WAIT_UNTIL(get(&calls_made) > calls);
        if (is_cached(recorder, page(2), PAGE, 0))
            return lease;
        pincache_release(lease);
    }
}

static void observe(void (*call)(void), bool watched)
{
    struct victim victim = {call, random_stream(0)};

    set(&finished, 0);
    const pthread_t thread = spawn(suffer, &victim);
    for (size_t i = 0; i < FREEZES; i++) {
        struct pincache_lease *const own = lease_own_page();

        set(&wanted, 1);
        wait_for(&frozen);
        go_on_beside_the_victim(watched);
        sem_post(&thawed);
        pincache_release(own);
    }
    set(&finished, 1);
    join(thread);
    complete_async_misses();
}

static void freeze_in_every_call(struct recorder *opened, bool watched)
{
    static const struct torture_taps taps = {.weak_point = at_weak_point};
    static void (*const calls[])(void) = {
        call_hit,
        call_lookup,
        call_miss,
        call_async,
        call_prefix_keyed_and_revoke,
        call_tagged,
        call_retain_and_release,
        call_invalidate,
        call_progress,
        call_evict_and_flush,
        call_stats_and_dump,
        call_open_and_close,
        call_pool,
        call_tree_updates,
        call_tree_searches,
        call_tree_lifetime,
        call_from_a_new_thread,
    };
    const struct sigaction action = {.sa_handler = freeze, .sa_flags = SA_RESTART};

    recorder = opened;
    memory = map_pages(PAGES);
    nowhere = fopen("/dev/null", "we");
    CHECK(nowhere && sem_init(&frozen, 0, 0) == 0 && sem_init(&thawed, 0, 0) == 0);
    CHECK(sigaction(SIGUSR1, &action, NULL) == 0 && pincache_tree_create(NULL, NULL, &tree) == 0);
    for (uintptr_t i = 0; i < INTERVALS; i++)
        CHECK(pincache_tree_insert(tree, 10 * i, 10 * i, &tree, 0) == 0);
    pincache_torture_install(&taps);

    struct pincache_lease *const kept = lease_on(recorder, page(0), PAGE, 0);
    /* The first asynchronous miss starts a thread, which takes locks of libc's. */
    start_async_miss();
    complete_async_misses();
    for (size_t i = 0; i < ARRAY_SIZE(calls); i++)
        observe(calls[i], watched);
    pincache_release(kept);
    recorder_close(recorder);
    pincache_tree_destroy(tree);
    unmap_pages(memory, PAGES);
    fclose(nowhere);
}

TEST(test_others_go_on_wherever_a_thread_freezes)
{
    freeze_in_every_call(open_manual(), false);
}

TEST(test_others_go_on_under_the_kernel_monitor_too)
{
    freeze_in_every_call(open_watching(), true);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_others_go_on_wherever_a_thread_freezes),
        ENTRY(test_others_go_on_under_the_kernel_monitor_too),
    };

    return RUN_TESTS(tests);
}
