/*
 * A request that lacks quota has one deadline, holds up no other request during its pin, and waits for another thread
 * that is pinning the same buffer.
 */
#include "limit/full_backend.h"

static int refuse_large(struct recorder *recorder, struct registration *registration)
{
    (void)recorder;
    return registration->region.length > MIB ? -ENOMEM : 0;
}

static struct recorder *open_refusing_large(uint64_t backend_flags)
{
    struct recorder *const recorder = recorder_new();
    const struct pincache_config config = recorder_config(recorder, PINCACHE_MONITOR_HOST);

    recorder->on_pin = refuse_large;
    recorder->backend.flags = backend_flags;
    CHECK(pincache_open(&config, &recorder->cache) == 0);
    return recorder;
}

static void keep_unpinning(struct crew *crew, size_t index)
{
    for (; !get(&crew->stopping); usleep(100))
        use(crew->shared, lone_page(index), PAGE, PINCACHE_UNCACHED);
}

static void hold_for_a_moment(struct crew *crew, size_t index)
{
    struct recorder *const recorder = crew->shared;
    struct pincache_lease *const lease = lease_on(recorder, fake_page(0), 16 * MIB, 0);

    (void)index;
    give_it_time();
    pincache_release(lease);
}

static int pin_slowly(struct recorder *recorder, struct registration *registration)
{
    (void)recorder, (void)registration;
    usleep(200000);
    return 0;
}

TEST(test_threads_that_want_one_buffer_wait_for_its_pin_instead_of_failing)
{
    struct recorder *const recorder = open_limited(64 * MIB, 0, PINCACHE_RECLAIM_THREAD);
    struct crew crew;

    recorder->on_pin = pin_slowly;
    crew_start(&crew, 16, hold_for_a_moment, recorder);
    crew_join(&crew);
    assert_int_equal(stats_of(recorder->cache).refusals, 0);
    assert_in_range(stats_of(recorder->cache).hits, 12, 15);
    recorder_close(recorder);
}

struct stubborn {
    counter refusals;
    struct stop stop;
};

/* Page 0 is refused nine times, and then takes as long as the test likes. */
static int refuse_then_stall(struct recorder *recorder, struct registration *registration)
{
    struct stubborn *const stubborn = recorder->shared;

    if (registration->region.addr != fake_page(0))
        return 0;
    if (bump(&stubborn->refusals) <= 9)
        return -ENOMEM;
    stop_here(&stubborn->stop);
    return 0;
}

TEST(test_a_slow_pin_after_many_refusals_makes_no_other_miss_wait_or_evict)
{
    struct recorder *const recorder = open_manual();
    struct stubborn stubborn = {0};

    recorder->on_pin = refuse_then_stall;
    recorder->shared = &stubborn;
    for (size_t i = 1; i <= 5000; i++)
        use(recorder, lone_page(i), PAGE, 0);
    const pthread_t thread = spawn(use_page_zero, recorder);
    WAIT_UNTIL(get(&stubborn.stop.arrived));

    /* If each of these misses waited for a second, the test would miss its deadline. */
    const uint64_t evictions = stats_of(recorder->cache).evictions;
    for (size_t i = 0; i < 1000; i++)
        use(recorder, lone_page(10000 + i), PAGE, 0);
    assert_int_equal(stats_of(recorder->cache).evictions, evictions);
    assert_in_range(evictions, 9, 2000);
    set(&stubborn.stop.open, 1);
    join(thread);
    recorder_close(recorder);
}

static int unpin_slowly(struct recorder *recorder, const struct registration *registration)
{
    usleep(registration->number == 1 ? 1100000 : 0);
    return give_pages(recorder, registration);
}

/* The first round of eviction takes over a second and frees too little. The request must still get a second round. */
TEST(test_time_in_its_own_unpins_does_not_count_against_a_request)
{
    struct capacity capacity = {.limit = 8, .error = -ENOMEM};
    struct recorder *const recorder = open_with_capacity(&capacity, 0);
    struct pincache_lease *lease;

    recorder->on_unpin = unpin_slowly;
    for (size_t i = 0; i < 8; i++)
        use(recorder, lone_page(i), PAGE, 0);
    capacity.limit = 2;
    assert_int_equal(pincache_acquire(recorder->cache, fake_page(100), PAGE, 0, &lease), 0);
    pincache_release(lease);
    recorder_close(recorder);
}

TEST(test_a_request_that_can_never_fit_ends_beside_a_sibling_that_keeps_unpinning)
{
    const uint64_t lingering[] = {0, PINCACHE_BACKEND_LINGERS};

    setenv("PINCACHE_LOG", "off", 1);
    for (size_t i = 0; i < ARRAY_SIZE(lingering); i++) {
        struct recorder *const recorder = open_refusing_large(PINCACHE_BACKEND_MEMLOCK | lingering[i]);
        struct recorder *const sibling = open_refusing_large(PINCACHE_BACKEND_MEMLOCK | lingering[i]);
        struct crew crew;

        crew_start(&crew, 1, keep_unpinning, sibling);
        WAIT_UNTIL(get(&sibling->unpins));
        assert_int_equal(try_use(recorder, fake_page(0), 2 * MIB, 0), -ENOMEM);
        /* If the backend lingers, the request pins every 20 ms for four seconds. Otherwise it makes up to 258 tries. */
        assert_in_range(stats_of(recorder->cache).pin_failures, 1, 258);
        assert_int_equal(stats_of(recorder->cache).refusals, 1);
        crew_stop(&crew);
        recorder_close(sibling);
        recorder_close(recorder);
    }
    unsetenv("PINCACHE_LOG");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_threads_that_want_one_buffer_wait_for_its_pin_instead_of_failing),
        ENTRY(test_a_slow_pin_after_many_refusals_makes_no_other_miss_wait_or_evict),
        ENTRY(test_time_in_its_own_unpins_does_not_count_against_a_request),
        ENTRY(test_a_request_that_can_never_fit_ends_beside_a_sibling_that_keeps_unpinning),
    };

    return RUN_TESTS(tests);
}
