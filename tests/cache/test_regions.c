/* Which region a request gets: ranges, rights, kinds and invalidation. */
#include "support/recorder.h"

TEST(test_a_region_is_whole_pages_and_serves_any_part)
{
    struct recorder *const recorder = open_manual();
    struct pincache_lease *const lease = lease_on(recorder, fake_page(1) + 100, 2 * PAGE, 0);

    assert_ptr_equal(pincache_lease_region(lease)->addr, fake_page(1));
    assert_int_equal(pincache_lease_region(lease)->length, 3 * PAGE);
    assert_true(is_cached(recorder, fake_page(1), 3 * PAGE, 0));
    assert_true(is_cached(recorder, fake_page(4) - 1, 1, 0));
    assert_false(is_cached(recorder, fake_page(4) - 1, 2, 0));
    assert_false(is_cached(recorder, fake_page(1) - 1, 2, 0));
    assert_false(is_cached(recorder, fake_page(1), 3 * PAGE + 1, 0));
    assert_int_equal(get(&recorder->pins), 1);
    pincache_release(lease);
    recorder_close(recorder);
}

TEST(test_lookup_does_not_return_an_invalidated_region)
{
    struct recorder *const recorder = open_manual();
    const uint64_t first = use_and_hit(recorder, fake_page(0), PAGE);

    pincache_invalidate(recorder->cache, fake_page(0), PAGE);
    assert_false(is_cached(recorder, fake_page(0), PAGE, 0));
    assert_int_not_equal(use_and_hit(recorder, fake_page(0), PAGE), first);
    recorder_close(recorder);
}

TEST(test_a_lease_on_the_first_page_outlives_the_loss_of_the_last)
{
    struct recorder *const recorder = open_manual();
    const uint64_t large = use(recorder, fake_page(0), 256 * PAGE, 0);
    struct pincache_lease *const lease = lease_on(recorder, fake_page(0), PAGE, 0);

    pincache_invalidate(recorder->cache, fake_page(255), PAGE);
    assert_int_equal(pincache_flush(recorder->cache), 0);
    assert_int_equal(registration_of(lease)->number, large);
    assert_int_not_equal(use(recorder, fake_page(255), PAGE, 0), large);
    pincache_release(lease);
    assert_int_equal(pincache_progress(recorder->cache, 10), 1);
    assert_int_equal(times_unpinned(recorder, large), 1);
    recorder_close(recorder);
}

TEST(test_one_invalidation_unpins_a_thousand_regions_once_each)
{
    struct recorder *const recorder = open_threaded();

    for (size_t i = 0; i < 1000; i++)
        use(recorder, fake_page(2 * i), PAGE, 0);
    pincache_invalidate(recorder->cache, fake_page(0), 2000 * PAGE);
    WAIT_UNTIL(get(&recorder->unpins) == 1000);
    for (uint64_t number = 1; number <= 1000; number++)
        assert_int_equal(times_unpinned(recorder, number), 1);
    recorder_close(recorder);
}

TEST(test_a_range_that_only_touches_does_not_invalidate)
{
    struct recorder *const recorder = open_manual();

    use(recorder, fake_page(1), PAGE, 0);
    pincache_invalidate(recorder->cache, fake_page(0), PAGE);
    pincache_invalidate(recorder->cache, fake_page(2), SIZE_MAX);
    pincache_invalidate(recorder->cache, fake_page(1), 0);
    pincache_invalidate_all(fake_page(1), 0);
    assert_true(is_cached(recorder, fake_page(1), PAGE, 0));
    pincache_invalidate(recorder->cache, fake_page(2) - 1, SIZE_MAX);
    assert_false(is_cached(recorder, fake_page(1), PAGE, 0));
    recorder_close(recorder);
}

TEST(test_invalidate_all_reaches_every_cache_and_invalidate_only_one)
{
    struct recorder *const recorders[] = {open_manual(), open_threaded(), open_manual()};

    for (size_t i = 0; i < ARRAY_SIZE(recorders); i++)
        use(recorders[i], fake_page(0), PAGE, 0);
    pincache_invalidate(recorders[1]->cache, fake_page(0), PAGE);
    recorder_close(recorders[1]);
    assert_true(is_cached(recorders[0], fake_page(0), PAGE, 0) && is_cached(recorders[2], fake_page(0), PAGE, 0));
    pincache_invalidate_all(NULL, SIZE_MAX);
    assert_false(is_cached(recorders[0], fake_page(0), PAGE, 0) || is_cached(recorders[2], fake_page(0), PAGE, 0));
    recorder_close(recorders[0]);
    recorder_close(recorders[2]);
}

static int refuse_writes(struct recorder *recorder, struct registration *registration)
{
    (void)recorder;
    return registration->region.access & PINCACHE_LOCAL_WRITE ? -EFAULT : 0;
}

TEST(test_a_failed_request_to_write_leaves_read_only_memory_usable)
{
    struct recorder *const recorder = open_manual();
    struct pincache_lease *lease = NULL;

    recorder->on_pin = refuse_writes;
    const uint64_t reading = use(recorder, fake_page(0), PAGE, PINCACHE_REMOTE_READ);
    assert_int_equal(pincache_acquire(recorder->cache, fake_page(0), PAGE, PINCACHE_REMOTE_WRITE, &lease), -EFAULT);
    assert_int_equal(
        pincache_acquire(recorder->cache, fake_page(0), 1, PINCACHE_LOCAL_WRITE | PINCACHE_UNCACHED, &lease), -EFAULT);
    assert_null(lease);
    assert_int_equal(use(recorder, fake_page(0), PAGE, PINCACHE_REMOTE_READ), reading);
    assert_int_equal(stats_of(recorder->cache).pin_failures, 2);
    assert_int_equal(stats_of(recorder->cache).pinned_bytes, PAGE);
    recorder_close(recorder);
}

static unsigned implied(unsigned rights)
{
    return rights & (PINCACHE_REMOTE_WRITE | PINCACHE_REMOTE_ATOMIC) ? rights | PINCACHE_LOCAL_WRITE : rights;
}

TEST(test_every_pair_of_rights_gets_what_it_asked_for_and_no_more)
{
    struct recorder *const recorder = open_manual();

    for (unsigned pair = 0; pair < 256; pair++) {
        const unsigned first = pair / 16, second = pair % 16;
        const bool enough = !(second & ~implied(first));
        struct pincache_lease *const few = lease_on(recorder, fake_page(pair), PAGE, first);
        struct pincache_lease *const more = lease_on(recorder, fake_page(pair), PAGE, second);

        assert_int_equal(pincache_flush(recorder->cache), 0);
        assert_int_equal(registration_of(few) == registration_of(more), enough);
        assert_int_equal(registration_of(few)->region.access, implied(first));
        assert_int_equal(registration_of(more)->region.access, implied(enough ? first : second));
        assert_true(is_cached(recorder, fake_page(pair), PAGE, first));
        pincache_release(few);
        pincache_release(more);
    }
    recorder_close(recorder);
}

TEST(test_a_new_region_retires_only_those_that_it_makes_redundant)
{
    struct recorder *const recorder = open_manual();
    const uint64_t covered = use(recorder, fake_page(1), PAGE, 0);

    use(recorder, fake_page(2), PAGE, PINCACHE_REMOTE_READ);
    use(recorder, fake_page(3), PAGE, PINCACHE_STABLE);
    use(recorder, fake_page(7), 2 * PAGE, 0);
    use(recorder, fake_page(0), 8 * PAGE, PINCACHE_LOCAL_WRITE);
    assert_int_equal(pincache_progress(recorder->cache, 10), 1);
    assert_int_equal(times_unpinned(recorder, covered), 1);
    recorder_close(recorder);
}

TEST(test_uncached_is_exact_unshared_and_unpinned_inside_the_last_release)
{
    struct recorder *const recorder = open_manual();
    const uint64_t cached = use(recorder, fake_page(0), PAGE, 0);
    struct pincache_lease *const lease = lease_on(recorder, fake_page(0) + 5, 10, PINCACHE_UNCACHED);
    struct pincache_lease *const again = pincache_retain(lease);
    const uint64_t number = registration_of(lease)->number;

    assert_int_not_equal(number, cached);
    assert_ptr_equal(pincache_lease_region(lease)->addr, fake_page(0) + 5);
    assert_int_equal(pincache_lease_region(lease)->length, 10);
    assert_false(is_cached(recorder, fake_page(0), 1, PINCACHE_UNCACHED));
    pincache_invalidate(recorder->cache, fake_page(0), PAGE);
    assert_false(is_cached(recorder, fake_page(0) + 5, 10, 0));
    pincache_release(lease);
    assert_int_equal(times_unpinned(recorder, number), 0);
    pincache_release(again);
    assert_int_equal(times_unpinned(recorder, number), 1);
    recorder_close(recorder);
}

TEST(test_without_a_monitor_only_stable_memory_is_cached)
{
    struct recorder *const recorder = recorder_open(PINCACHE_MONITOR_OFF, PINCACHE_RECLAIM_THREAD);

    assert_int_equal(use(recorder, fake_page(0), PAGE, 0), 1);
    assert_int_equal(use(recorder, fake_page(0), PAGE, 0), 2);
    assert_int_equal(get(&recorder->unpins), 2);
    assert_int_equal(stats_of(recorder->cache).uncached, 2);
    assert_int_equal(use(recorder, fake_page(0), PAGE, PINCACHE_STABLE), 3);
    assert_int_equal(use(recorder, fake_page(0), PAGE, PINCACHE_STABLE), 3);
    assert_int_equal(use(recorder, fake_page(0), PAGE, 0), 3);
    pincache_invalidate(recorder->cache, fake_page(0), PAGE);
    assert_false(is_cached(recorder, fake_page(0), PAGE, PINCACHE_STABLE));
    recorder_close(recorder);
}

/* Enough regions to outgrow the hint table several times, in many size classes, looked up at random offsets. */
TEST(test_random_requests_agree_with_a_plain_table)
{
    enum { BUFFERS = 5000, SPACING = 128 };
    static uint64_t numbers[BUFFERS];
    struct recorder *const recorder = open_manual();
    struct random random = random_stream(0);

    for (size_t round = 0; round < 200000; round++) {
        const size_t i = random_below(&random, BUFFERS), size = (1 + i % (SPACING - 3)) * PAGE;
        const size_t offset = random_below(&random, 2) ? 0 : random_below(&random, size);
        char *const buffer = fake_page(i * SPACING + i % 3);

        assert_int_equal(is_cached(recorder, buffer + offset, 1, 0), numbers[i] != 0);
        assert_false(is_cached(recorder, buffer + offset, size - offset + 1, 0));
        if (!numbers[i]) {
            numbers[i] = use(recorder, buffer, size, 0);
            assert_int_equal(numbers[i], get(&recorder->pins));
        } else if (random_below(&random, 10) == 0) {
            pincache_invalidate(recorder->cache, buffer + offset, 1);
            numbers[i] = 0;
        } else {
            assert_int_equal(use(recorder, buffer + offset, 1 + random_below(&random, size - offset), 0), numbers[i]);
        }
    }
    recorder_close(recorder);
}

TEST(test_the_configs_access_makes_a_buffer_used_in_three_ways_one_region)
{
    const unsigned ways[] = {0, PINCACHE_REMOTE_READ, PINCACHE_REMOTE_WRITE};
    struct recorder *const recorder = recorder_new();
    struct pincache_config config = recorder_config(recorder, PINCACHE_MONITOR_HOST);

    config.access = PINCACHE_REMOTE_READ | PINCACHE_REMOTE_WRITE;
    assert_int_equal(pincache_open(&config, &recorder->cache), 0);
    for (size_t i = 0; i < ARRAY_SIZE(ways); i++)
        assert_int_equal(use(recorder, fake_page(0), PAGE, ways[i]), 1);
    assert_false(is_cached(recorder, fake_page(0), PAGE, PINCACHE_REMOTE_ATOMIC));
    recorder_close(recorder);
}

static uint64_t key_of(void *context, const struct pincache_region *region)
{
    (void)context;
    return ~((const struct registration *)region->handle)->number;
}

TEST(test_a_keyed_acquire_gives_its_regions_key_on_every_path)
{
    struct recorder *const recorder = recorder_new();
    const struct pincache_config config = recorder_config(recorder, PINCACHE_MONITOR_HOST);
    struct pincache_keyed keyed[300];

    recorder->backend.key = key_of;
    assert_int_equal(pincache_open(&config, &recorder->cache), 0);
    for (size_t i = 0; i < ARRAY_SIZE(keyed); i++) {
        const unsigned flags = i % 11 ? 0 : PINCACHE_UNCACHED;

        assert_int_equal(pincache_acquire_keyed(recorder->cache, lone_page(i % 7), PAGE, flags, &keyed[i]), 0);
        assert_int_equal(keyed[i].key, ~registration_of(keyed[i].lease)->number);
    }
    assert_int_equal(pincache_acquire_keyed(recorder->cache, lone_page(0), PAGE, 0, NULL), -EINVAL);
    for (size_t i = 0; i < ARRAY_SIZE(keyed); i++)
        pincache_release(keyed[i].lease);
    recorder_close(recorder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_a_region_is_whole_pages_and_serves_any_part),
        ENTRY(test_lookup_does_not_return_an_invalidated_region),
        ENTRY(test_a_lease_on_the_first_page_outlives_the_loss_of_the_last),
        ENTRY(test_one_invalidation_unpins_a_thousand_regions_once_each),
        ENTRY(test_a_range_that_only_touches_does_not_invalidate),
        ENTRY(test_invalidate_all_reaches_every_cache_and_invalidate_only_one),
        ENTRY(test_a_failed_request_to_write_leaves_read_only_memory_usable),
        ENTRY(test_every_pair_of_rights_gets_what_it_asked_for_and_no_more),
        ENTRY(test_a_new_region_retires_only_those_that_it_makes_redundant),
        ENTRY(test_uncached_is_exact_unshared_and_unpinned_inside_the_last_release),
        ENTRY(test_without_a_monitor_only_stable_memory_is_cached),
        ENTRY(test_random_requests_agree_with_a_plain_table),
        ENTRY(test_the_configs_access_makes_a_buffer_used_in_three_ways_one_region),
        ENTRY(test_a_keyed_acquire_gives_its_regions_key_on_every_path),
    };

    return RUN_TESTS(tests);
}
