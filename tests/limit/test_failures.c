/* A backend that is full, or whose calls fail, costs no region and leaves the cache usable. */
#include "limit/full_backend.h"

TEST(test_a_full_backend_gets_idle_regions_back_until_only_leases_are_left)
{
    const int errors[] = {-ENOMEM, -EAGAIN, ENOMEM};

    for (size_t e = 0; e < ARRAY_SIZE(errors); e++) {
        struct capacity capacity = {.limit = 100, .error = errors[e]};
        struct recorder *const recorder = open_with_capacity(&capacity, 0);

        for (size_t i = 0; i < 1000; i++)
            use(recorder, lone_page(i), PAGE, 0);
        assert_in_range(stats_of(recorder->cache).regions, 50, 100);
        struct pincache_lease *const lease = lease_on(recorder, fake_page(5000), 100 * PAGE, 0);
        capture_begin();
        const int error = try_use(recorder, fake_page(0), PAGE, 0);
        assert_non_null(strstr(capture_end(), ": the backend (recorder) is full ("));
        assert_int_equal(error, -abs(errors[e]));
        assert_int_equal(stats_of(recorder->cache).pinned_bytes, 100 * PAGE);
        pincache_release(lease);
        use_and_hit(recorder, fake_page(0), PAGE);
        recorder_close(recorder);
    }
}

static void use_one_page_at_a_time(struct crew *crew, size_t index)
{
    struct recorder *const *const recorders = crew->shared;
    struct random random = random_stream(index);

    for (size_t i = shrunk(4000); i > 0; i--)
        use(recorders[index % 2], fake_page(random_below(&random, 32)), PAGE, i % 8 ? 0 : PINCACHE_UNCACHED);
}

TEST(test_threads_with_a_page_of_the_backend_each_never_fail)
{
    for (int siblings = 0; siblings < 2; siblings++) {
        struct capacity capacity = {.limit = 4, .error = -ENOMEM};
        struct recorder *recorders[2];
        struct crew crew;

        recorders[0] = open_with_capacity(&capacity, PINCACHE_BACKEND_MEMLOCK);
        recorders[1] = siblings ? open_with_capacity(&capacity, PINCACHE_BACKEND_MEMLOCK) : recorders[0];
        crew_start(&crew, capacity.limit, use_one_page_at_a_time, recorders);
        crew_join(&crew);
        for (int i = 0; i <= siblings; i++)
            recorder_close(recorders[i]);
    }
}

static void *lease_two_pages(void *recorder)
{
    struct pincache_lease *const lease = lease_on(recorder, fake_page(0), PAGE, 0);

    CHECK(pincache_lease_region(lease)->length == 2 * PAGE);
    return lease;
}

TEST(test_a_request_waits_for_a_siblings_lease_that_merging_has_widened)
{
    struct capacity capacity = {.limit = 3, .error = -ENOMEM};
    struct recorder *const merger = open_with_capacity(&capacity, PINCACHE_BACKEND_MEMLOCK);
    struct recorder *const other = open_with_capacity(&capacity, PINCACHE_BACKEND_MEMLOCK);
    void *lease;

    use(merger, fake_page(0), PAGE, 0);
    use(merger, fake_page(1), PAGE, 0);
    assert_int_equal(pthread_join(spawn(lease_two_pages, merger), &lease), 0);
    const pthread_t thread = spawn(release_soon, lease);
    assert_int_equal(try_use(other, fake_page(10), 2 * PAGE, 0), 0);
    join(thread);
    recorder_close(merger);
    recorder_close(other);
}

TEST(test_an_idle_sibling_yields_all_its_room_and_other_caches_none)
{
    struct capacity capacity = {.limit = 102, .error = -ENOMEM};
    struct recorder *const busy =
        open_with_capacity(&capacity, PINCACHE_BACKEND_MEMLOCK | PINCACHE_BACKEND_OWN_THREADS);
    struct recorder *const sibling = open_with_capacity(&capacity, PINCACHE_BACKEND_MEMLOCK);
    struct recorder *const others[] = {
        open_with_capacity(&capacity, 0),
        open_with_capacity(&capacity, PINCACHE_BACKEND_MEMLOCK | PINCACHE_BACKEND_OWN_THREADS)};

    for (size_t i = 0; i < ARRAY_SIZE(others); i++)
        use(others[i], lone_page(0), PAGE, 0);
    for (size_t i = 0; i < 99; i++)
        use(sibling, lone_page(i), PAGE, 0);
    for (size_t i = 0; i < 9000; i++)
        use(busy, lone_page(i % 90), PAGE, 0);
    for (size_t i = 0; i < 90; i++)
        assert_true(is_cached(busy, lone_page(i), PAGE, 0));
    for (size_t i = 0; i < ARRAY_SIZE(others); i++) {
        assert_int_equal(get(&others[i]->unpins), 0);
        recorder_close(others[i]);
    }
    recorder_close(busy);
    recorder_close(sibling);
}

static void keep_needing_room(struct crew *crew, size_t index)
{
    for (size_t i = index; !get(&crew->stopping); i++)
        try_use(crew->shared, lone_page(i % 64), PAGE, 0);
}

TEST(test_a_sibling_may_close_while_it_is_evicted_from)
{
    struct capacity capacity = {.limit = 8, .error = -ENOMEM};
    struct recorder *const busy = open_with_capacity(&capacity, PINCACHE_BACKEND_MEMLOCK);
    struct crew crew;

    crew_start(&crew, 2, keep_needing_room, busy);
    for (size_t round = 0; round < 100; round++) {
        struct recorder *const sibling = open_with_capacity(&capacity, PINCACHE_BACKEND_MEMLOCK);

        for (size_t i = 0; i < 6; i++)
            use(sibling, lone_page(i), PAGE, 0);
        recorder_close(sibling);
    }
    crew_stop(&crew);
    recorder_close(busy);
}

static counter in_unpin;

static int give_pages_late(struct recorder *recorder, const struct registration *registration)
{
    bump(&in_unpin);
    give_it_time();
    return give_pages(recorder, registration);
}

TEST(test_a_request_waits_for_the_room_of_a_sibling_that_is_closing)
{
    struct capacity capacity = {.limit = 1, .error = -ENOMEM};
    struct recorder *const busy = open_with_capacity(&capacity, PINCACHE_BACKEND_MEMLOCK);
    struct recorder *const sibling = open_with_capacity(&capacity, PINCACHE_BACKEND_MEMLOCK);

    sibling->on_unpin = give_pages_late;
    use(sibling, fake_page(0), PAGE, 0);
    const pthread_t thread = spawn(close_recorder, sibling);
    WAIT_UNTIL(get(&in_unpin));
    assert_int_equal(try_use(busy, fake_page(0), PAGE, 0), 0);
    join(thread);
    recorder_close(busy);
}

static int give_pages_slowly(struct recorder *recorder, const struct registration *registration)
{
    usleep(20);
    return give_pages(recorder, registration);
}

static void keep_missing(struct crew *crew, size_t index)
{
    for (size_t i = 0; !get(&crew->stopping); i++)
        try_use(crew->shared, lone_page(1000 * (index + 1) + i % 1000), PAGE, 0);
}

TEST(test_a_large_request_does_not_starve_among_small_ones_in_a_full_backend)
{
    struct capacity capacity = {.limit = 256, .error = -ENOMEM};
    struct recorder *const recorder = open_with_capacity(&capacity, 0);
    struct crew crew;

    recorder->on_unpin = give_pages_slowly;
    crew_start(&crew, 3, keep_missing, recorder);
    for (size_t i = 0; i < 5; i++) {
        WAIT_UNTIL(get(&capacity.used) > 200);
        assert_int_equal(try_use(recorder, fake_page(0), 250 * PAGE, PINCACHE_UNCACHED), 0);
    }
    crew_stop(&crew);
    recorder_close(recorder);
}

static struct crew evictors;

static void keep_evicting(struct crew *crew, size_t index)
{
    (void)index;
    while (!get(&crew->stopping))
        CHECK(pincache_evict(crew->shared, PAGE) >= 0);
}

static void stop_evictors(void *context)
{
    (void)context;
    crew_stop(&evictors);
}

TEST(test_evict_may_run_until_the_backends_close_returns)
{
    for (unsigned round = 0; round < 50; round++) {
        struct recorder *const recorder = recorder_new();
        struct pincache_config config = recorder_config(recorder, PINCACHE_MONITOR_HOST);

        recorder->backend.close = stop_evictors;
        config.reclaim = round % 2;
        assert_int_equal(pincache_open(&config, &recorder->cache), 0);
        for (size_t i = 0; i < 200; i++)
            use(recorder, lone_page(i), PAGE, 0);
        crew_start(&evictors, 1, keep_evicting, recorder->cache);
        WAIT_UNTIL(get(&recorder->unpins));
        assert_int_equal(pincache_close(recorder->cache), 0);
        assert_int_equal(get(&recorder->unpins), 200);
        free(recorder);
    }
}

static int refuse_page_zero(struct recorder *recorder, struct registration *registration)
{
    (void)recorder;
    return registration->region.addr == lone_page(0) ? -EFAULT : 0;
}

TEST(test_any_other_error_of_pin_passes_at_once_and_keeps_no_room)
{
    struct recorder *const recorder = open_limited(2 * PAGE, 2, PINCACHE_RECLAIM_MANUAL);

    recorder->on_pin = refuse_page_zero;
    use(recorder, lone_page(1), PAGE, 0);
    for (size_t i = 0; i < 10; i++)
        assert_int_equal(try_use(recorder, lone_page(0), PAGE, i % 2 ? 0 : PINCACHE_UNCACHED), -EFAULT);
    use(recorder, lone_page(2), PAGE, 0);
    assert_int_equal(stats_of(recorder->cache).pin_failures, 10);
    assert_int_equal(get(&recorder->unpins), 0);
    recorder_close(recorder);
}

/* The regions numbered up to *shared will not unpin. */
static int refuse_early_regions(struct recorder *recorder, const struct registration *registration)
{
    return registration->number <= get(recorder->shared) ? -EBUSY : 0;
}

TEST(test_regions_that_will_not_unpin_keep_their_room_and_others_go_instead)
{
    struct recorder *const recorder = open_limited(0, 4, PINCACHE_RECLAIM_MANUAL);
    counter stuck = 3;

    recorder->on_unpin = refuse_early_regions;
    recorder->shared = &stuck;
    capture_begin();
    for (size_t i = 0; i < 20; i++)
        use(recorder, lone_page(i), PAGE, 0);
    const char *const warning = capture_end();
    assert_non_null(strstr(warning, "pincache: cannot unpin "));
    assert_ptr_equal(strchr(warning, '\n'), warning + strlen(warning) - 1);

    set(&stuck, 20);
    assert_int_equal(try_use(recorder, lone_page(20), PAGE, 0), -EAGAIN);
    assert_int_equal(stats_of(recorder->cache).regions, 4);
    set(&stuck, 0);
    use_and_hit(recorder, lone_page(20), PAGE);
    assert_int_equal(stats_of(recorder->cache).regions, 1);
    recorder_close(recorder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_a_full_backend_gets_idle_regions_back_until_only_leases_are_left),
        ENTRY(test_threads_with_a_page_of_the_backend_each_never_fail),
        ENTRY(test_a_request_waits_for_a_siblings_lease_that_merging_has_widened),
        ENTRY(test_an_idle_sibling_yields_all_its_room_and_other_caches_none),
        ENTRY(test_a_sibling_may_close_while_it_is_evicted_from),
        ENTRY(test_a_request_waits_for_the_room_of_a_sibling_that_is_closing),
        ENTRY(test_a_large_request_does_not_starve_among_small_ones_in_a_full_backend),
        ENTRY(test_evict_may_run_until_the_backends_close_returns),
        ENTRY(test_any_other_error_of_pin_passes_at_once_and_keeps_no_room),
        ENTRY(test_regions_that_will_not_unpin_keep_their_room_and_others_go_instead),
    };

    return RUN_TESTS(tests);
}
