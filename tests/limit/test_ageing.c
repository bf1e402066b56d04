/* Regions that go unused for max_idle_ms are unpinned, and no others. */
#include <limits.h>

#include "support/recorder.h"

enum { IDLE_MS = 60 };

static struct recorder *open_ageing(unsigned max_idle_ms, size_t backend_default, enum pincache_reclaim reclaim)
{
    struct recorder *const recorder = recorder_new();
    struct pincache_config config = recorder_config(recorder, PINCACHE_MONITOR_HOST);

    recorder->backend.default_max_idle_ms = backend_default;
    config.max_idle_ms = max_idle_ms;
    config.reclaim = reclaim;
    CHECK(pincache_open(&config, &recorder->cache) == 0);
    return recorder;
}

static uint64_t max_idle_of(unsigned program, const char *variable, size_t backend)
{
    setenv("PINCACHE_MAX_IDLE", variable, 1);
    struct recorder *const recorder = open_ageing(program, backend, PINCACHE_RECLAIM_THREAD);
    const uint64_t result = stats_of(recorder->cache).max_idle_ms;

    unsetenv("PINCACHE_MAX_IDLE");
    recorder_close(recorder);
    return result;
}

TEST(test_the_program_comes_before_the_variable_and_that_before_the_backend)
{
    assert_int_equal(max_idle_of(0, "", 0), UINT_MAX);
    assert_int_equal(max_idle_of(0, "", 2000), 2000);
    assert_int_equal(max_idle_of(0, "5 min", 2000), 300000);
    assert_int_equal(max_idle_of(0, "unlimited", 2000), UINT_MAX);
    assert_int_equal(max_idle_of(7, "2s", 2000), 7);
    assert_int_equal(max_idle_of(UINT_MAX, "2s", 2000), UINT_MAX);
}

TEST(test_an_unused_region_goes_but_never_early)
{
    struct recorder *const recorder = open_ageing(IDLE_MS, 0, PINCACHE_RECLAIM_THREAD);

    for (uint64_t round = 1; round <= 4; round++) {
        /* Each round begins at another point between two sweeps. */
        usleep((useconds_t)round * IDLE_MS * 100);
        const double start = seconds_now();
        use(recorder, fake_page(0), PAGE, 0);
        WAIT_UNTIL(get(&recorder->unpins) == round);
        assert_true(seconds_now() - start >= IDLE_MS / 1000.0);
    }
    WAIT_UNTIL(stats_of(recorder->cache).expirations == 4);
    assert_int_equal(stats_of(recorder->cache).evictions, 0);
    recorder_close(recorder);
}

TEST(test_hits_and_leases_keep_a_region_and_its_age_counts_from_the_release)
{
    struct recorder *const recorder = open_ageing(5 * IDLE_MS, 0, PINCACHE_RECLAIM_THREAD);
    struct pincache_lease *const held = lease_on(recorder, lone_page(0), PAGE, 0);
    struct pincache_lease *const first = lease_on(recorder, lone_page(1), PAGE, 0);
    struct pincache_lease *const counted = pincache_retain(first);

    pincache_release(first);
    use(recorder, lone_page(2), PAGE, 0);
    use(recorder, lone_page(3), PAGE, 0);
    /* Page 2's region is older than page 3's, so only these hits keep it from expiring first. */
    WAIT_UNTIL(use(recorder, lone_page(2), PAGE, 0) && times_unpinned(recorder, 4));
    assert_int_equal(get(&recorder->unpins), 1);

    const double start = seconds_now();
    pincache_release(held);
    pincache_release(counted);
    WAIT_UNTIL(times_unpinned(recorder, 1) || times_unpinned(recorder, 2));
    assert_true(seconds_now() - start >= 5 * IDLE_MS / 1000.0);
    WAIT_UNTIL(get(&recorder->unpins) == 4);
    recorder_close(recorder);
}

TEST(test_under_manual_reclaim_the_descriptor_tells_of_old_regions_and_progress_unpins_them)
{
    struct recorder *const recorder = open_ageing(IDLE_MS, 0, PINCACHE_RECLAIM_MANUAL);

    use(recorder, fake_page(0), PAGE, 0);
    assert_true(fd_turns_readable(recorder, -1));
    assert_int_equal(get(&recorder->unpins), 0);
    assert_int_equal(pincache_progress(recorder->cache, 1), 1);
    recorder_close(recorder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_the_program_comes_before_the_variable_and_that_before_the_backend),
        ENTRY(test_an_unused_region_goes_but_never_early),
        ENTRY(test_hits_and_leases_keep_a_region_and_its_age_counts_from_the_release),
        ENTRY(test_under_manual_reclaim_the_descriptor_tells_of_old_regions_and_progress_unpins_them),
    };

    return RUN_TESTS(tests);
}
