/* Merging: windows stop missing, the bytes pinned stay in proportion, and no invalidation is lost on the way. */
#include "support/recorder.h"

static size_t pages_leased(struct recorder *recorder, size_t page, size_t pages, unsigned flags)
{
    struct pincache_lease *const lease = lease_on(recorder, fake_page(page), pages * PAGE, flags);
    const size_t length = pincache_lease_region(lease)->length;

    pincache_release(lease);
    return length / PAGE;
}

TEST(test_a_miss_widens_over_what_it_touches_or_overlaps_and_those_die)
{
    struct recorder *const recorder = open_manual();
    struct pincache_lease *const held = lease_on(recorder, fake_page(0), 2 * PAGE, 0);

    use(recorder, fake_page(4), 2 * PAGE, 0);
    use(recorder, fake_page(7), PAGE, 0);
    assert_int_equal(pages_leased(recorder, 2, 3, 0), 6);
    assert_int_equal(use(recorder, fake_page(0), 6 * PAGE, 0), 4);
    assert_int_equal(pincache_progress(recorder->cache, 9), 1);
    assert_int_equal(registration_of(held)->number, 1);
    pincache_release(held);
    assert_int_equal(pincache_progress(recorder->cache, 9), 1);
    assert_int_equal(stats_of(recorder->cache).merges, 1);
    assert_int_equal(stats_of(recorder->cache).pinned_bytes, 7 * PAGE);
    recorder_close(recorder);
}

TEST(test_only_live_plain_regions_of_equal_rights_merge)
{
    const unsigned pairs[][2] = {{0, PINCACHE_REMOTE_READ}, {PINCACHE_REMOTE_READ, 0},          {PINCACHE_STABLE, 0},
                                 {0, PINCACHE_STABLE},      {PINCACHE_STABLE, PINCACHE_STABLE}, {0, PINCACHE_UNCACHED}};
    struct recorder *const recorder = open_manual();
    struct pincache_lease *lease;

    for (size_t i = 0; i < ARRAY_SIZE(pairs); i++) {
        use(recorder, fake_page(10 * i), PAGE, pairs[i][0]);
        assert_int_equal(pages_leased(recorder, 10 * i + 1, 1, pairs[i][1]), 1);
    }
    use(recorder, fake_page(100), PAGE, 0);
    for (size_t page = 101; page <= 102; page++) {
        assert_int_equal(pincache_acquire_tagged(recorder->cache, fake_page(page), PAGE, 0, 7, NULL, &lease), 0);
        pincache_release(lease);
    }
    assert_int_equal(pages_leased(recorder, 103, 1, 0), 1);
    pincache_invalidate(recorder->cache, fake_page(103), 1);
    assert_int_equal(pages_leased(recorder, 104, 1, 0), 1);
    assert_int_equal(stats_of(recorder->cache).merges, 0);
    recorder_close(recorder);
}

TEST(test_a_merge_takes_only_room_that_is_free)
{
    struct recorder *const recorder = open_limited(8 * PAGE, 0, PINCACHE_RECLAIM_MANUAL);

    use(recorder, fake_page(100), 3 * PAGE, 0);
    use(recorder, fake_page(0), 2 * PAGE, 0);
    assert_int_equal(pages_leased(recorder, 2, 2, 0), 2);
    assert_int_equal(stats_of(recorder->cache).evictions, 0);
    recorder_close(recorder);
}

TEST(test_neighbouring_pages_in_order_pin_at_most_three_times_their_bytes)
{
    struct recorder *const recorder = open_threaded();

    for (size_t i = 0; i < 4096; i++) {
        use(recorder, fake_page(i), PAGE, 0);
        assert_in_range(get(&recorder->bytes_ever), 0, 3 * (i + 1) * PAGE);
    }
    assert_true(stats_of(recorder->cache).merges > 0);
    recorder_close(recorder);
}

TEST(test_a_long_past_does_not_pay_for_a_quadratic_sweep)
{
    struct recorder *const recorder = open_manual();

    for (size_t i = 0; i < 1000; i++) {
        use(recorder, fake_page(1 << 20), 64 * MIB, 0);
        assert_int_equal(pincache_flush(recorder->cache), 0);
    }
    const uint64_t before = get(&recorder->bytes_ever);
    for (size_t i = 0; i < 4096; i++)
        use(recorder, fake_page(i), PAGE, 0);
    assert_in_range(get(&recorder->bytes_ever) - before, 0, 3 * PAGE * 4096);
    recorder_close(recorder);
}

TEST(test_large_sources_do_not_pile_up_without_progress)
{
    struct recorder *const recorder = open_manual();
    struct random random = random_stream(0);

    for (size_t i = 0; i < 4000; i++) {
        use(recorder, fake_page(random_below(&random, 63 * MIB / PAGE)), MIB, 0);
        assert_in_range(get(&recorder->bytes), 0, 256 * MIB);
    }
    recorder_close(recorder);
}

TEST(test_windows_over_one_array_stop_registering)
{
    enum { ARRAY = 1024, WINDOW = 64 };
    struct recorder *const recorder = open_threaded();
    struct random random = random_stream(0);

    for (size_t i = 0; i < 20000; i++)
        use(recorder, fake_page(random_below(&random, ARRAY - WINDOW + 1)), WINDOW * PAGE, 0);
    const struct pincache_stats warm = stats_of(recorder->cache);
    assert_in_range(warm.misses, 1, 400);
    assert_in_range(get(&recorder->bytes_ever), 0, 3 * warm.misses * WINDOW * PAGE);
    for (size_t page = 1; page + WINDOW < ARRAY; page++)
        use(recorder, fake_page(page), WINDOW * PAGE, 0);
    assert_int_equal(get(&recorder->pins), warm.pins);
    recorder_close(recorder);
}

static int refuse_long_regions(struct recorder *recorder, struct registration *registration)
{
    return registration->region.length > PAGE ? *(const int *)recorder->shared : 0;
}

TEST(test_a_merged_range_that_the_backend_rejects_gives_way_to_the_request)
{
    int errors[] = {-EFAULT, -ENOMEM};

    for (size_t i = 0; i < ARRAY_SIZE(errors); i++) {
        struct recorder *const recorder = open_manual();

        recorder->on_pin = refuse_long_regions;
        recorder->shared = &errors[i];
        use(recorder, fake_page(0), PAGE, 0);
        assert_int_equal(pages_leased(recorder, 1, 1, 0), 1);
        assert_int_equal(use(recorder, fake_page(0), PAGE, 0), 1);

        const struct pincache_stats stats = stats_of(recorder->cache);
        assert_true(stats.pin_failures == 1 && stats.merges == 0 && stats.misses == 2 && stats.evictions == 0);
        assert_int_equal(stats.pinned_bytes, 2 * PAGE);
        recorder_close(recorder);
    }
}

static int be_full_once(struct recorder *recorder, struct registration *registration)
{
    (void)registration;
    return bump(recorder->shared) == 2 ? -ENOMEM : 0;
}

TEST(test_a_backend_that_was_full_once_does_not_hold_merging_back_for_good)
{
    struct recorder *const recorder = open_manual();
    counter calls = 0;

    recorder->on_pin = be_full_once;
    recorder->shared = &calls;
    use(recorder, lone_page(100), PAGE, 0);
    use(recorder, lone_page(101), PAGE, 0);
    struct pincache_lease *const held = lease_on(recorder, fake_page(0), 10 * PAGE, 0);
    assert_int_equal(pages_leased(recorder, 10, 10, 0), 20);
    pincache_release(held);
    recorder_close(recorder);
}

static int discard_page_zero_if_long(struct recorder *recorder, struct registration *registration)
{
    if (registration->region.length > PAGE)
        pincache_invalidate(recorder->cache, fake_page(0), PAGE);
    return 0;
}

TEST(test_a_source_that_goes_during_the_pin_takes_the_merged_region_with_it)
{
    struct recorder *const recorder = open_manual();

    recorder->on_pin = discard_page_zero_if_long;
    use(recorder, fake_page(0), PAGE, 0);
    assert_int_equal(pages_leased(recorder, 1, 1, 0), 2);
    assert_false(is_cached(recorder, fake_page(0), PAGE, 0));
    recorder_close(recorder);
}

TEST(test_the_kernel_monitor_sees_the_added_pages_go)
{
    struct recorder *const recorder = open_watching();
    char *const memory = map_pages(2);

    use(recorder, memory, PAGE, 0);
    use(recorder, memory + PAGE, PAGE, 0);
    assert_int_equal(use(recorder, memory, 2 * PAGE, 0), 2);
    assert_int_equal(madvise(memory, PAGE, MADV_DONTNEED), 0);
    assert_int_equal(use(recorder, memory, PAGE, 0), 3);
    unmap_pages(memory, 2);
    recorder_close(recorder);
}

/* Each thread owns every third page. A page's generation rises after its invalidation, as in a real discard. */
enum { OWNERS = 3, OWNED_PAGES = 6 };
static counter generations[OWNED_PAGES];

static int note_owned_generations(struct recorder *recorder, struct registration *registration)
{
    (void)recorder;
    for (size_t page = 0; page < OWNED_PAGES; page++)
        registration->note |= (get(&generations[page]) & 0xff) << 8 * page;
    return 0;
}

static void use_and_discard_own_pages(struct crew *crew, size_t index)
{
    struct recorder *const recorder = crew->shared;
    struct random random = random_stream(index);

    for (size_t i = shrunk(100000); i > 0; i--) {
        const size_t page = index + OWNERS * random_below(&random, OWNED_PAGES / OWNERS);
        struct pincache_lease *const lease = lease_on(recorder, fake_page(page), PAGE, 0);

        CHECK((registration_of(lease)->note >> 8 * page & 0xff) == (get(&generations[page]) & 0xff));
        pincache_release(lease);
        if (random_below(&random, 2)) {
            pincache_invalidate(recorder->cache, fake_page(page), PAGE);
            bump(&generations[page]);
        }
    }
}

TEST(test_no_hit_is_stale_while_neighbours_merge_over_pages_that_go)
{
    struct recorder *const recorder = open_threaded();
    struct crew crew;

    recorder->on_pin = note_owned_generations;
    crew_start(&crew, OWNERS, use_and_discard_own_pages, recorder);
    crew_join(&crew);
    recorder_close(recorder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_a_miss_widens_over_what_it_touches_or_overlaps_and_those_die),
        ENTRY(test_only_live_plain_regions_of_equal_rights_merge),
        ENTRY(test_a_merge_takes_only_room_that_is_free),
        ENTRY(test_neighbouring_pages_in_order_pin_at_most_three_times_their_bytes),
        ENTRY(test_a_long_past_does_not_pay_for_a_quadratic_sweep),
        ENTRY(test_large_sources_do_not_pile_up_without_progress),
        ENTRY(test_windows_over_one_array_stop_registering),
        ENTRY(test_a_merged_range_that_the_backend_rejects_gives_way_to_the_request),
        ENTRY(test_a_backend_that_was_full_once_does_not_hold_merging_back_for_good),
        ENTRY(test_a_source_that_goes_during_the_pin_takes_the_merged_region_with_it),
        ENTRY(test_the_kernel_monitor_sees_the_added_pages_go),
        ENTRY(test_no_hit_is_stale_while_neighbours_merge_over_pages_that_go),
    };

    return RUN_TESTS(tests);
}
