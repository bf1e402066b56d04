/* Who unpins dead regions and when: progress, the descriptor, the thread, flush and close. */
#include <pincache/tree.h>

#include "support/recorder.h"

static void make_dead(struct recorder *recorder, size_t count)
{
    for (size_t i = 0; i < count; i++)
        use(recorder, lone_page(i), PAGE, 0);
    pincache_invalidate(recorder->cache, lone_page(0), 2 * count * PAGE);
}

TEST(test_manual_unpins_only_in_progress_and_within_its_budget)
{
    struct recorder *const recorder = open_manual();

    assert_false(fd_turns_readable(recorder, 0));
    make_dead(recorder, 1000);
    assert_true(fd_turns_readable(recorder, 0));
    give_it_time();
    assert_int_equal(pincache_progress(recorder->cache, 0), 0);
    assert_int_equal(get(&recorder->unpins), 0);
    assert_int_equal(pincache_progress(recorder->cache, 300), 300);
    assert_int_equal(get(&recorder->unpins), 300);
    assert_true(fd_turns_readable(recorder, 0));
    assert_int_equal(pincache_progress(recorder->cache, UINT32_MAX), 700);
    assert_false(fd_turns_readable(recorder, 20));
    recorder_close(recorder);
}

TEST(test_the_descriptor_backs_off_while_a_dead_region_is_leased)
{
    struct recorder *const recorder = open_manual();
    struct pincache_lease *const lease = lease_on(recorder, fake_page(0), PAGE, 0);
    const double start = seconds_now();

    pincache_invalidate(recorder->cache, fake_page(0), PAGE);
    for (int wakes = 0; wakes < 8; wakes++) {
        assert_true(fd_turns_readable(recorder, -1));
        assert_int_equal(pincache_progress(recorder->cache, 1), 0);
    }
    /* 1 + 2 + ... + 64 ms. A slow machine only makes it longer. */
    assert_true(seconds_now() - start >= 0.127);
    pincache_release(lease);
    assert_true(fd_turns_readable(recorder, -1));
    assert_int_equal(pincache_progress(recorder->cache, 1), 1);
    assert_false(fd_turns_readable(recorder, 120));
    recorder_close(recorder);
}

TEST(test_manual_queues_a_region_pinned_for_one_use)
{
    struct recorder *const recorder = recorder_open(PINCACHE_MONITOR_OFF, PINCACHE_RECLAIM_MANUAL);

    use(recorder, fake_page(0), PAGE, 0);
    assert_int_equal(get(&recorder->unpins), 0);
    assert_true(fd_turns_readable(recorder, 0));
    assert_int_equal(pincache_progress(recorder->cache, 5), 1);
    recorder_close(recorder);
}

TEST(test_the_thread_unpins_after_the_last_release_unasked)
{
    struct recorder *const recorder = open_threaded();
    struct pincache_lease *const lease = lease_on(recorder, fake_page(0), PAGE, 0);

    pincache_invalidate(recorder->cache, fake_page(0), PAGE);
    give_it_time();
    assert_int_equal(get(&recorder->unpins), 0);
    pincache_release(lease);
    WAIT_UNTIL(get(&recorder->unpins) == 1);
    recorder_close(recorder);
}

TEST(test_dead_regions_do_not_pile_up_without_progress)
{
    struct recorder *const recorder = open_manual();

    for (size_t i = 0; i < 50000; i++) {
        struct pincache_lease *const lease = lease_on(recorder, fake_page(i % 7), PAGE, 0);

        pincache_invalidate(recorder->cache, fake_page(i % 7), PAGE);
        pincache_release(lease);
        assert_in_range(get(&recorder->pins) - get(&recorder->unpins), 1, 512);
    }
    recorder_close(recorder);
}

/* Fails while *shared is set. */
static int fail_on_demand(struct recorder *recorder, const struct registration *registration)
{
    (void)registration;
    return get(recorder->shared) ? -EBUSY : 0;
}

TEST(test_a_failed_unpin_keeps_its_charge_and_is_retried)
{
    struct recorder *const recorder = open_manual();
    counter failing = 1;

    recorder->on_unpin = fail_on_demand;
    recorder->shared = &failing;
    use(recorder, fake_page(0), PAGE, 0);
    use(recorder, fake_page(1), PAGE, PINCACHE_UNCACHED);
    assert_int_equal(pincache_flush(recorder->cache), -EIO);
    assert_int_equal(stats_of(recorder->cache).unpin_failures, 3);
    assert_int_equal(stats_of(recorder->cache).pinned_bytes, 2 * PAGE);
    assert_false(is_cached(recorder, fake_page(0), PAGE, 0));
    set(&failing, 0);
    assert_true(fd_turns_readable(recorder, -1));
    assert_int_equal(pincache_progress(recorder->cache, 1), 1);
    recorder_close(recorder);
}

TEST(test_flush_leaves_leased_regions_cached)
{
    struct recorder *const recorder = open_threaded();
    struct pincache_lease *const lease = lease_on(recorder, lone_page(300), PAGE, 0);

    for (size_t i = 0; i < 600; i++)
        use(recorder, lone_page(i), PAGE, 0);
    assert_int_equal(pincache_flush(recorder->cache), 0);
    assert_int_equal(get(&recorder->unpins), 599);
    assert_true(is_cached(recorder, lone_page(300), PAGE, 0));
    pincache_release(lease);
    recorder_close(recorder);
}

static void *flush_and_count(void *argument)
{
    struct recorder *const recorder = argument;

    CHECK(pincache_flush(recorder->cache) == 0 && get(&recorder->unpins) == 1);
    return NULL;
}

/* Start @waiter while the cache's thread is stuck in an unpin. */
static struct recorder *race_with_an_unpin(void *(*waiter)(void *))
{
    struct recorder *const recorder = open_threaded();
    struct stop stop = {0};

    recorder->on_unpin = stop_in_unpin;
    recorder->shared = &stop;
    make_dead(recorder, 1);
    WAIT_UNTIL(get(&stop.arrived));
    const pthread_t thread = spawn(waiter, recorder);
    give_it_time();
    set(&stop.open, 1);
    join(thread);
    return recorder;
}

TEST(test_flush_waits_for_another_threads_unpin)
{
    recorder_close(race_with_an_unpin(flush_and_count));
}

TEST(test_close_waits_for_another_threads_unpin)
{
    race_with_an_unpin(close_recorder);
}

TEST(test_close_refuses_any_kind_of_lease_and_changes_nothing)
{
    const unsigned kinds[] = {0, PINCACHE_UNCACHED};
    struct recorder *const recorder = open_threaded();

    use(recorder, fake_page(9), PAGE, 0);
    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
        struct pincache_lease *const lease = lease_on(recorder, fake_page(0), PAGE, kinds[i]);

        assert_int_equal(pincache_close(recorder->cache), -EBUSY);
        assert_true(is_cached(recorder, fake_page(9), PAGE, 0));
        pincache_release(lease);
    }
    pincache_read_lock();
    assert_int_equal(pincache_close(recorder->cache), -EDEADLK);
    assert_int_equal(pincache_force_close(recorder->cache), -EDEADLK);
    pincache_read_unlock();
    recorder_close(recorder);
}

TEST(test_force_close_unpins_leased_regions)
{
    struct recorder *const recorder = open_threaded();

    for (size_t i = 0; i < 100; i++)
        lease_on(recorder, lone_page(i), PAGE, i % 10 ? 0 : PINCACHE_UNCACHED);
    pincache_invalidate(recorder->cache, fake_page(0), 50 * PAGE);
    assert_int_equal(pincache_force_close(recorder->cache), 0);
    assert_int_equal(get(&recorder->unpins), 100);
    assert_int_equal(get(&recorder->closes), 1);
    free(recorder);
}

static int keep_for_the_test(struct recorder *recorder, struct registration *registration)
{
    ((struct registration **)recorder->shared)[get(&recorder->pins)] = registration;
    return 0;
}

static int always_fail(struct recorder *recorder, const struct registration *registration)
{
    (void)recorder, (void)registration;
    return -EIO;
}

static void close_with_every_unpin_failing(void)
{
    struct recorder *const recorder = open_threaded();
    struct registration *stranded[20];

    recorder->on_pin = keep_for_the_test;
    recorder->on_unpin = always_fail;
    recorder->shared = stranded;
    make_dead(recorder, 10);
    for (size_t i = 10; i < ARRAY_SIZE(stranded); i++)
        use(recorder, lone_page(i), PAGE, 0);
    assert_int_equal(pincache_close(recorder->cache), -EIO);
    assert_int_equal(get(&recorder->closes), 1);
    for (size_t i = 0; i < ARRAY_SIZE(stranded); i++)
        free(stranded[i]);
    free(recorder);
}

TEST(test_close_with_every_unpin_failing_returns_and_leaks_nothing)
{
    setenv("PINCACHE_LOG", "off", 1);
    close_with_every_unpin_failing();

    const size_t descriptors = open_descriptors(), mapped = status_of("VmSize");
    for (int i = 0; i < 100; i++)
        close_with_every_unpin_failing();
    unsetenv("PINCACHE_LOG");
    assert_int_equal(open_descriptors(), descriptors);
    /* A cache's smallest mapping is 16 KiB, so 100 leaks would exceed this. A sanitizer maps memory of its own. */
    if (!SANITIZED)
        assert_in_range(status_of("VmSize"), 0, mapped + 1000);
}

static void *release_lease(void *lease)
{
    pincache_release(lease);
    return NULL;
}

TEST(test_close_may_be_tried_while_the_last_lease_is_released)
{
    for (unsigned i = 0; i < 200; i++) {
        struct recorder *const recorder = recorder_open(PINCACHE_MONITOR_OFF, i % 2);
        const pthread_t thread = spawn(release_lease, lease_on(recorder, fake_page(0), 1, i % 3 ? 0 : PINCACHE_STABLE));
        int error;

        while ((error = pincache_close(recorder->cache)) == -EBUSY)
            sched_yield();
        assert_int_equal(error, 0);
        assert_int_equal(get(&recorder->unpins), 1);
        join(thread);
        free(recorder);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_manual_unpins_only_in_progress_and_within_its_budget),
        ENTRY(test_the_descriptor_backs_off_while_a_dead_region_is_leased),
        ENTRY(test_manual_queues_a_region_pinned_for_one_use),
        ENTRY(test_the_thread_unpins_after_the_last_release_unasked),
        ENTRY(test_dead_regions_do_not_pile_up_without_progress),
        ENTRY(test_a_failed_unpin_keeps_its_charge_and_is_retried),
        ENTRY(test_flush_leaves_leased_regions_cached),
        ENTRY(test_flush_waits_for_another_threads_unpin),
        ENTRY(test_close_waits_for_another_threads_unpin),
        ENTRY(test_close_refuses_any_kind_of_lease_and_changes_nothing),
        ENTRY(test_force_close_unpins_leased_regions),
        ENTRY(test_close_with_every_unpin_failing_returns_and_leaks_nothing),
        ENTRY(test_close_may_be_tried_while_the_last_lease_is_released),
    };

    return RUN_TESTS(tests);
}
