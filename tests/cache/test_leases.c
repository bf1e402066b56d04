/* A leased region stays pinned: through hazard pointers and counts, across threads and past their exits. */
#include "support/recorder.h"

enum { MANY = 500 };

TEST(test_more_leases_than_hazard_pointers)
{
    struct recorder *const recorder = open_manual();
    struct pincache_lease *leases[2 * MANY];

    for (size_t i = 0; i < ARRAY_SIZE(leases); i++)
        leases[i] = lease_on(recorder, lone_page(i % MANY), PAGE, 0);
    assert_int_equal(get(&recorder->pins), MANY);
    assert_int_equal(stats_of(recorder->cache).hits, MANY);
    pincache_invalidate(recorder->cache, fake_page(0), SIZE_MAX);
    for (size_t i = 0; i < ARRAY_SIZE(leases); i++) {
        assert_int_equal(registration_of(leases[i])->number, i % MANY + 1);
        pincache_release(leases[i]);
        assert_int_equal(pincache_progress(recorder->cache, MANY), i >= MANY);
    }
    recorder_close(recorder);
}

TEST(test_retain_gives_one_pointer_for_a_region_and_holds_it)
{
    struct recorder *const recorder = open_manual();
    struct pincache_lease *const first = lease_on(recorder, fake_page(0), PAGE, 0);
    struct pincache_lease *const second = lease_on(recorder, fake_page(0), 1, 0);
    struct pincache_lease *const kept = pincache_retain(first);

    pincache_invalidate(recorder->cache, fake_page(0), PAGE);
    assert_ptr_equal(pincache_retain(second), kept);
    assert_ptr_equal(pincache_retain(kept), kept);
    assert_ptr_equal(pincache_lease_region(kept), pincache_lease_region(first));
    pincache_release(first);
    pincache_release(second);
    for (int held = 3; held > 0; held--) {
        assert_int_equal(pincache_progress(recorder->cache, 1), 0);
        assert_int_equal(pincache_close(recorder->cache), -EBUSY);
        pincache_release(kept);
    }
    assert_int_equal(pincache_progress(recorder->cache, 1), 1);
    recorder_close(recorder);
}

static void *take_a_lease(void *recorder)
{
    return lease_on(recorder, fake_page(0), PAGE, 0);
}

TEST(test_leases_outlive_their_threads)
{
    struct recorder *const recorder = open_manual();
    void *leases[200];

    for (size_t i = 0; i < ARRAY_SIZE(leases); i++)
        assert_int_equal(pthread_join(spawn(take_a_lease, recorder), &leases[i]), 0);
    assert_int_equal(stats_of(recorder->cache).hits, ARRAY_SIZE(leases) - 1);
    pincache_invalidate(recorder->cache, fake_page(0), PAGE);
    for (size_t i = 0; i < ARRAY_SIZE(leases); i++) {
        assert_int_equal(pincache_progress(recorder->cache, 1), 0);
        pincache_release(leases[i]);
    }
    assert_int_equal(pincache_progress(recorder->cache, 1), 1);
    recorder_close(recorder);
}

static pthread_barrier_t all_there;

static void hold_with_the_others(struct crew *crew, size_t index)
{
    struct pincache_lease *const lease = lease_on(crew->shared, fake_page(0), PAGE, 0);

    (void)index;
    pthread_barrier_wait(&all_there);
    pthread_barrier_wait(&all_there);
    CHECK(registration_of(lease)->number == 1);
    pincache_release(lease);
}

TEST(test_more_threads_than_blocks_of_hazard_pointers)
{
    enum { THREADS = 2100 };
    struct recorder *const recorder = open_manual();
    struct crew crew;

    use(recorder, fake_page(0), PAGE, 0);
    pthread_barrier_init(&all_there, NULL, THREADS + 1);
    crew_start(&crew, THREADS, hold_with_the_others, recorder);
    pthread_barrier_wait(&all_there);
    assert_int_equal(stats_of(recorder->cache).hits, THREADS);
    pincache_invalidate(recorder->cache, fake_page(0), PAGE);
    assert_int_equal(pincache_progress(recorder->cache, 1), 0);
    pthread_barrier_wait(&all_there);
    crew_join(&crew);
    assert_int_equal(pincache_progress(recorder->cache, 1), 1);
    recorder_close(recorder);
}

enum { BUFFERS = 8 };

struct churn {
    struct recorder *recorder;
    counter generation[BUFFERS];  /* raised before each invalidation */
    counter invalidated[BUFFERS]; /* set to that generation after the invalidation */
    _Atomic(struct pincache_lease *) mailbox;
};

static int note_generation(struct recorder *recorder, struct registration *registration)
{
    const struct churn *const churn = recorder->shared;

    registration->note = get(&churn->generation[((char *)registration->region.addr - fake_page(0)) / (4 * PAGE)]);
    return 0;
}

static void lease_and_pass_on(struct crew *crew, size_t index)
{
    struct churn *const churn = crew->shared;
    struct random random = random_stream(index);

    for (size_t round = 0; round < shrunk(SANITIZED ? 100000 : 1000000); round++) {
        const size_t i = random_below(&random, BUFFERS);
        const uint64_t invalidated = get(&churn->invalidated[i]);
        const unsigned flags = random_below(&random, 64) ? (unsigned)random_below(&random, 2) : PINCACHE_UNCACHED;
        struct pincache_lease *lease = lease_on(churn->recorder, fake_page(4 * i), (1 + round % 3) * PAGE, flags);

        CHECK(registration_of(lease)->note >= invalidated);
        if (round % 4 == 0) {
            struct pincache_lease *const kept = pincache_retain(lease);

            pincache_release(lease);
            lease = kept;
        }
        /* Pairs with itself in the other threads, one of which releases this lease. */
        if (round % 7 == 0)
            lease = atomic_exchange_explicit(&churn->mailbox, lease, memory_order_acq_rel);
        CHECK(!lease || registration_of(lease));
        pincache_release(lease);
    }
}

static void invalidate_and_reclaim(struct crew *crew, size_t index)
{
    struct churn *const churn = crew->shared;
    struct random random = random_stream(100 + index);

    while (!get(&crew->stopping)) {
        const size_t i = random_below(&random, BUFFERS);
        const uint64_t generation = bump(&churn->generation[i]);

        pincache_invalidate(churn->recorder->cache, fake_page(4 * i), PAGE);
        set(&churn->invalidated[i], generation);
        CHECK(generation % 16 ? pincache_progress(churn->recorder->cache, 2) >= 0
                              : pincache_flush(churn->recorder->cache) == 0);
    }
}

static void churn_on(struct recorder *recorder)
{
    struct churn churn = {.recorder = recorder};
    struct crew users, invalidator;

    recorder->on_pin = note_generation;
    recorder->shared = &churn;
    crew_start(&invalidator, 1, invalidate_and_reclaim, &churn);
    crew_start(&users, 3, lease_and_pass_on, &churn);
    crew_join(&users);
    crew_stop(&invalidator);
    pincache_release(atomic_load_explicit(&churn.mailbox, memory_order_relaxed));
    assert_int_equal(pincache_flush(recorder->cache), 0);

    const struct pincache_stats stats = stats_of(recorder->cache);
    assert_true(stats.hits && stats.invalidations);
    assert_int_equal(stats.hits + stats.misses + stats.uncached, 3 * shrunk(SANITIZED ? 100000 : 1000000));
    assert_int_equal(stats.regions + stats.pinned_bytes, 0);
    recorder_close(recorder);
}

TEST(test_no_lease_is_stale_or_unpinned_under_churn_with_a_thread)
{
    churn_on(open_threaded());
}

TEST(test_no_lease_is_stale_or_unpinned_under_churn_without_one)
{
    churn_on(open_manual());
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_more_leases_than_hazard_pointers),
        ENTRY(test_retain_gives_one_pointer_for_a_region_and_holds_it),
        ENTRY(test_leases_outlive_their_threads),
        ENTRY(test_more_threads_than_blocks_of_hazard_pointers),
        ENTRY(test_no_lease_is_stale_or_unpinned_under_churn_with_a_thread),
        ENTRY(test_no_lease_is_stale_or_unpinned_under_churn_without_one),
    };

    return RUN_TESTS(tests);
}
