/* The limits hold at every instant, which the recorder checks at each pin, and a request that has room gets it. */
#include "support/recorder.h"

#define MANUAL PINCACHE_RECLAIM_MANUAL
#define THREAD PINCACHE_RECLAIM_THREAD

/* The wait for other threads lasts a second, so a failure that comes sooner did not wait. */
static void refused_at_once(struct recorder *recorder, const char *addr, size_t length, unsigned flags)
{
    const double start = seconds_now();

    assert_int_equal(try_use(recorder, addr, length, flags), -EAGAIN);
    assert_true(seconds_now() - start < 1);
}

static void fill_with_leases(struct recorder *recorder, size_t count, unsigned flags)
{
    struct pincache_lease *leases[200];

    /* They touch, so merging could take more room than they asked for. */
    for (size_t i = 0; i < count; i++)
        leases[i] = lease_on(recorder, recorder->max_bytes ? fake_page(i) : lone_page(i), PAGE, flags);
    refused_at_once(recorder, fake_page(1000), 1, 0);
    refused_at_once(recorder, fake_page(1000), 1, PINCACHE_UNCACHED);
    assert_int_equal(get(&recorder->unpins), 0);
    pincache_release(leases[count / 2]);
    leases[count / 2] = lease_on(recorder, fake_page(1000), 1, 0);
    for (size_t i = 0; i < count; i++)
        pincache_release(leases[i]);
    recorder_close(recorder);
}

TEST(test_leases_that_fill_a_limit_give_eagain_until_one_is_released)
{
    const unsigned kinds[] = {0, PINCACHE_STABLE, PINCACHE_UNCACHED};
    const size_t counts[] = {1, 4, 200};

    for (size_t kind = 0; kind < ARRAY_SIZE(kinds); kind++) {
        for (size_t i = 0; i < ARRAY_SIZE(counts); i++) {
            fill_with_leases(open_limited(counts[i] * PAGE, 0, THREAD), counts[i], kinds[kind]);
            fill_with_leases(open_limited(0, counts[i], MANUAL), counts[i], kinds[kind]);
        }
    }
}

TEST(test_a_request_that_is_too_large_alone_evicts_nothing_and_is_named_once)
{
    struct recorder *const recorder = open_limited(MIB + 1, 0, MANUAL);

    use(recorder, fake_page(0), PAGE, 0);
    capture_begin();
    const int errors[] = {try_use(recorder, fake_page(2), 2 * MIB, 0),
                          try_use(recorder, fake_page(2) + 1, MIB, PINCACHE_UNCACHED)};
    const char *const warning = capture_end();
    assert_ptr_equal(warning, strstr(warning, "pincache: cannot pin 2 MiB: the cache's limit is 1048577 bytes; raise "
                                              "max_bytes in the program's config, or the environment variable "
                                              "PINCACHE_MAX_BYTES [cache recorder, pid "));
    assert_ptr_equal(strchr(warning, '\n'), warning + strlen(warning) - 1);
    assert_true(errors[0] == -ENOMEM && errors[1] == -ENOMEM);
    assert_true(is_cached(recorder, fake_page(0), PAGE, 0));
    use(recorder, fake_page(2), MIB, 0);
    recorder_close(recorder);
}

TEST(test_a_region_that_is_leased_twice_and_released_once_stays)
{
    for (int retained = 0; retained < 2; retained++) {
        struct recorder *const recorder = open_limited(0, 1, THREAD);
        struct pincache_lease *const first = lease_on(recorder, lone_page(0), PAGE, 0);
        struct pincache_lease *const second =
            retained ? pincache_retain(first) : lease_on(recorder, lone_page(0), 1, 0);

        pincache_release(first);
        refused_at_once(recorder, lone_page(1), PAGE, 0);
        assert_int_equal(use(recorder, lone_page(0), PAGE, 0), 1);
        pincache_release(second);
        assert_int_equal(use(recorder, lone_page(1), PAGE, 0), 2);
        recorder_close(recorder);
    }
}

TEST(test_the_dead_make_room_before_the_idle_do)
{
    struct recorder *const recorder = open_limited(0, 2, MANUAL);

    use(recorder, lone_page(0), PAGE, 0);
    use(recorder, lone_page(1), PAGE, 0);
    pincache_invalidate(recorder->cache, lone_page(1), PAGE);
    use(recorder, lone_page(2), PAGE, 0);
    assert_true(is_cached(recorder, lone_page(0), PAGE, 0));
    assert_int_equal(stats_of(recorder->cache).evictions, 0);
    recorder_close(recorder);
}

TEST(test_regions_that_are_hit_outlast_a_stream_of_others)
{
    const size_t rooms[] = {4, 100, 2000};

    for (size_t r = 0; r < ARRAY_SIZE(rooms); r++) {
        struct recorder *const recorder = open_limited(0, rooms[r], MANUAL);
        const size_t hot = rooms[r] / 4;

        for (size_t i = 0; i < hot; i++)
            use_and_hit(recorder, lone_page(i), PAGE);
        for (size_t i = 0; i < 20 * rooms[r]; i++) {
            use(recorder, lone_page(hot + i), PAGE, 0);
            assert_int_equal(use(recorder, lone_page(i % hot), PAGE, 0), i % hot + 1);
        }
        recorder_close(recorder);
    }
}

TEST(test_old_regions_give_way_to_a_stream_of_rising_addresses)
{
    struct recorder *const recorder = open_limited(0, 256, MANUAL);
    size_t found = 0;

    for (size_t i = 0; i < 10000; i++) {
        use(recorder, lone_page(i), PAGE, 0);
        found += i >= 1000 && is_cached(recorder, lone_page(i - 64), PAGE, 0);
    }
    assert_in_range(found, 9000 * 3 / 4, 9000);
    recorder_close(recorder);
}

TEST(test_evict_takes_the_dead_and_then_idle_regions_worth_the_bytes)
{
    struct recorder *const recorder = open_manual();
    struct pincache_lease *const lease = lease_on(recorder, lone_page(0), PAGE, 0);

    for (size_t i = 1; i < 10; i++)
        use(recorder, lone_page(i), PAGE, 0);
    use(recorder, lone_page(1), PAGE, 0);
    assert_int_equal(pincache_evict(recorder->cache, 0), 0);
    pincache_invalidate(recorder->cache, lone_page(9), PAGE);
    assert_int_equal(pincache_evict(recorder->cache, 0), 1);
    pincache_invalidate(recorder->cache, lone_page(8), PAGE);
    assert_int_equal(pincache_evict(recorder->cache, 2 * PAGE + 1), 4);
    assert_int_equal(stats_of(recorder->cache).evictions, 3);
    assert_true(is_cached(recorder, lone_page(1), PAGE, 0));
    assert_int_equal(pincache_evict(recorder->cache, SIZE_MAX), 4);
    assert_int_equal(pincache_evict(recorder->cache, 1), 0);
    assert_true(is_cached(recorder, lone_page(0), PAGE, 0));
    pincache_release(lease);
    assert_int_equal(pincache_evict(recorder->cache, 1), 1);
    recorder_close(recorder);
}

struct contest {
    struct recorder *recorder;
    size_t most_pages, rounds;
};

/* Holds one lease at a time, of every kind, on buffers that overlap, touch and are invalidated. */
static void hold_one_lease_at_a_time(struct crew *crew, size_t index)
{
    const struct contest *const contest = crew->shared;
    struct random random = random_stream(index);

    for (size_t i = 0; i < contest->rounds; i++) {
        const size_t pages = 1 + random_below(&random, contest->most_pages), way = random_below(&random, 8);
        const char *const addr = fake_page(random_below(&random, 4 * crew->count * contest->most_pages));
        struct pincache_lease *lease = lease_on(contest->recorder, addr, pages * PAGE, way ? 0 : PINCACHE_UNCACHED);

        if (way == 1) {
            struct pincache_lease *const counted = pincache_retain(lease);

            pincache_release(lease);
            lease = counted;
        }
        if (way == 2)
            pincache_invalidate(contest->recorder->cache, addr, PAGE);
        if (random_below(&random, 16) == 0)
            sched_yield();
        registration_of(lease);
        pincache_release(lease);
    }
}

TEST(test_threads_with_room_for_one_lease_each_never_fail)
{
    const size_t teams[] = {2, 3, 8};

    for (size_t i = 0; i < 3 * ARRAY_SIZE(teams); i++) {
        const size_t threads = teams[i / 3], most_pages = i % 3 == 2 ? 16 : 1;
        struct contest contest = {i % 3 ? open_limited(threads * most_pages * PAGE, 0, i % 2)
                                        : open_limited(0, threads, i % 2),
                                  most_pages, shrunk(20000) / threads};
        struct crew crew;

        crew_start(&crew, threads, hold_one_lease_at_a_time, &contest);
        crew_join(&crew);
        assert_true(stats_of(contest.recorder->cache).evictions > 0);
        recorder_close(contest.recorder);
    }
}

static void churn(struct crew *crew, size_t index)
{
    for (size_t i = 0; !get(&crew->stopping); i++)
        CHECK(try_use(crew->shared, lone_page(1000 * (index + 1) + i % 1000), PAGE, 0) == 0);
}

TEST(test_among_small_misses_a_large_request_neither_starves_nor_hopes_for_ever)
{
    struct recorder *const recorder = open_limited(256 * PAGE, 0, THREAD);
    struct crew crew;

    crew_start(&crew, 3, churn, recorder);
    for (size_t i = 0; i < 50; i++) {
        const uint64_t pins = get(&recorder->pins);

        WAIT_UNTIL(get(&recorder->pins) > pins + 256);
        struct pincache_lease *const lease = lease_on(recorder, fake_page(0), 250 * PAGE, PINCACHE_UNCACHED);
        assert_int_equal(try_use(recorder, fake_page(300), 7 * PAGE, 0), -EAGAIN);
        pincache_release(lease);
    }
    crew_stop(&crew);
    recorder_close(recorder);
}

static void *open_soon(void *stop)
{
    give_it_time();
    set(&((struct stop *)stop)->open, 1);
    return NULL;
}

TEST(test_a_request_waits_a_second_for_another_threads_unpin)
{
    struct recorder *const recorder = open_limited(0, 1, THREAD);
    struct stop stop = {0};

    recorder->on_unpin = stop_in_unpin;
    recorder->shared = &stop;
    use(recorder, lone_page(0), PAGE, 0);
    pincache_invalidate(recorder->cache, lone_page(0), PAGE);
    WAIT_UNTIL(get(&stop.arrived));

    const double start = seconds_now();
    assert_int_equal(try_use(recorder, lone_page(1), PAGE, 0), -EAGAIN);
    assert_true(seconds_now() - start >= 1);
    const pthread_t thread = spawn(open_soon, &stop);
    assert_int_equal(try_use(recorder, lone_page(1), PAGE, 0), 0);
    join(thread);
    recorder_close(recorder);
}

static int unpin_wants_room(struct recorder *recorder, const struct registration *registration)
{
    if (get(recorder->shared)) {
        const int error = try_use(recorder, lone_page(100000 + registration->number), PAGE, 0);

        CHECK(error == 0 || error == -EAGAIN);
    }
    return 0;
}

TEST(test_an_unpin_that_needs_room_neither_waits_for_itself_nor_recurses_without_end)
{
    const size_t rooms[] = {1, 7};

    for (size_t r = 0; r < ARRAY_SIZE(rooms); r++) {
        struct recorder *const recorder = open_limited(0, rooms[r], MANUAL);
        counter asking = 1;

        recorder->on_unpin = unpin_wants_room;
        recorder->shared = &asking;
        for (size_t i = 0; i < 500; i++)
            use(recorder, lone_page(i), PAGE, 0);
        set(&asking, 0);
        recorder_close(recorder);
    }
}

static void *lease_page_zero(void *recorder)
{
    return lease_on(recorder, fake_page(0), PAGE, 0);
}

TEST(test_a_request_does_not_wait_for_another_threads_pin_even_of_a_dead_region)
{
    struct recorder *const recorder = open_limited(0, 1, MANUAL);
    struct stop stop = {0};
    void *lease;

    recorder->on_pin = stop_in_pin;
    recorder->shared = &stop;
    const pthread_t thread = spawn(lease_page_zero, recorder);
    WAIT_UNTIL(get(&stop.arrived));
    refused_at_once(recorder, lone_page(1), PAGE, 0);
    pincache_invalidate(recorder->cache, fake_page(0), PAGE);
    refused_at_once(recorder, lone_page(1), PAGE, 0);
    set(&stop.open, 1);
    assert_int_equal(pthread_join(thread, &lease), 0);
    pincache_release(lease);
    recorder_close(recorder);
}

TEST(test_a_thread_does_not_wait_for_its_own_lease_on_a_merged_region)
{
    struct recorder *const recorder = open_limited(8 * PAGE, 0, MANUAL);
    void *other;

    use(recorder, fake_page(0), 2 * PAGE, 0);
    use(recorder, fake_page(2), 3 * PAGE, 0);
    assert_int_equal(pthread_join(spawn(lease_page_zero, recorder), &other), 0);
    pincache_release(other);
    struct pincache_lease *const lease = lease_on(recorder, fake_page(0), 5 * PAGE, 0);
    refused_at_once(recorder, fake_page(100), 4 * PAGE, 0);
    assert_true(is_cached(recorder, fake_page(0), 5 * PAGE, 0));
    pincache_release(lease);
    recorder_close(recorder);
}

TEST(test_a_region_merged_before_other_threads_came_does_not_make_them_fail)
{
    struct recorder *const recorder = open_limited(8 * PAGE, 0, MANUAL);
    void *lease;

    use(recorder, fake_page(0), 2 * PAGE, 0);
    use(recorder, fake_page(2), 3 * PAGE, 0);
    assert_int_equal(stats_of(recorder->cache).merges, 1);
    assert_int_equal(pthread_join(spawn(lease_page_zero, recorder), &lease), 0);
    const pthread_t thread = spawn(release_soon, lease);
    assert_int_equal(try_use(recorder, fake_page(100), 4 * PAGE, 0), 0);
    join(thread);
    recorder_close(recorder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_leases_that_fill_a_limit_give_eagain_until_one_is_released),
        ENTRY(test_a_request_that_is_too_large_alone_evicts_nothing_and_is_named_once),
        ENTRY(test_a_region_that_is_leased_twice_and_released_once_stays),
        ENTRY(test_the_dead_make_room_before_the_idle_do),
        ENTRY(test_regions_that_are_hit_outlast_a_stream_of_others),
        ENTRY(test_old_regions_give_way_to_a_stream_of_rising_addresses),
        ENTRY(test_evict_takes_the_dead_and_then_idle_regions_worth_the_bytes),
        ENTRY(test_threads_with_room_for_one_lease_each_never_fail),
        ENTRY(test_among_small_misses_a_large_request_neither_starves_nor_hopes_for_ever),
        ENTRY(test_a_request_waits_a_second_for_another_threads_unpin),
        ENTRY(test_an_unpin_that_needs_room_neither_waits_for_itself_nor_recurses_without_end),
        ENTRY(test_a_request_does_not_wait_for_another_threads_pin_even_of_a_dead_region),
        ENTRY(test_a_thread_does_not_wait_for_its_own_lease_on_a_merged_region),
        ENTRY(test_a_region_merged_before_other_threads_came_does_not_make_them_fail),
    };

    return RUN_TESTS(tests);
}
