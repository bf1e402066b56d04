/* Requests that are too large: acquire_prefix, the backend's longest region, and the limit on device memory. */
#include "limit/full_backend.h"

#define MANUAL PINCACHE_RECLAIM_MANUAL

/* Send [addr, addr + length) a piece at a time. Returns how many pieces it took. */
static size_t send_in_pieces(struct recorder *recorder, const char *addr, size_t length)
{
    size_t pieces = 0;

    for (size_t leased; length; addr += leased, length -= leased, pieces++) {
        struct pincache_lease *lease;

        assert_int_equal(pincache_acquire_prefix(recorder->cache, addr, length, 0, &lease, &leased), 0);
        const struct pincache_region *const region = pincache_lease_region(lease);
        assert_in_range(leased, 1, length);
        assert_true((const char *)region->addr <= addr && addr + leased <= (const char *)region->addr + region->length);
        assert_true(leased == length || (uintptr_t)(addr + leased) % PAGE == 0);
        pincache_release(lease);
    }
    return pieces;
}

TEST(test_a_long_message_goes_quietly_through_a_limit_or_a_full_backend)
{
    struct capacity capacity = {.limit = 8 * MIB / PAGE - 3, .error = -ENOMEM};
    struct recorder *const limited = open_limited(8 * MIB, 0, MANUAL), *const full = open_with_capacity(&capacity, 0);

    capture_begin();
    const size_t pieces[] = {send_in_pieces(limited, fake_page(0) + 100, 1024 * MIB),
                             send_in_pieces(full, fake_page(0) + 100, 1024 * MIB),
                             send_in_pieces(limited, fake_page(0) + 100, MIB)};
    assert_string_equal(capture_end(), "");
    assert_int_equal(pieces[0], 129);
    assert_in_range(pieces[1], 129, 258);
    assert_int_equal(pieces[2], 1);
    assert_int_equal(stats_of(limited->cache).refusals + stats_of(full->cache).refusals, 0);
    assert_int_equal(stats_of(full->cache).misses, pieces[1]);
    recorder_close(limited);
    recorder_close(full);
}

TEST(test_a_prefix_takes_what_leases_leave_and_then_only_what_is_cached)
{
    struct recorder *const recorder = open_limited(10 * PAGE, 0, MANUAL);
    struct pincache_lease *const held = lease_on(recorder, fake_page(100), 7 * PAGE, 0);
    struct pincache_lease *first, *second = NULL;
    size_t leased;

    assert_int_equal(pincache_acquire_prefix(recorder->cache, fake_page(0) + 1, 9 * PAGE, 0, &first, &leased), 0);
    assert_int_equal(leased, 3 * PAGE - 1);
    assert_int_equal(pincache_acquire_prefix(recorder->cache, fake_page(3), 9 * PAGE, 0, &second, &leased), -EAGAIN);
    assert_true(!second && leased == 3 * PAGE - 1);
    assert_int_equal(pincache_acquire_prefix(recorder->cache, fake_page(101), MIB, 0, &second, &leased), 0);
    assert_int_equal(leased, 6 * PAGE);
    assert_int_equal(pincache_acquire_prefix(recorder->cache, fake_page(0), PAGE, 0, &second, NULL), -EINVAL);
    assert_int_equal(pincache_acquire_prefix(recorder->cache, fake_page(0), 0, 0, &second, &leased), -EINVAL);
    pincache_release(first);
    pincache_release(second);
    pincache_release(held);
    recorder_close(recorder);
}

static int refuse_long(struct recorder *recorder, struct registration *registration)
{
    CHECK(registration->region.length <= *(const size_t *)recorder->shared);
    return 0;
}

TEST(test_no_region_is_longer_than_the_backend_takes_and_a_message_names_that_limit)
{
    struct recorder *const recorder = recorder_new();
    const struct pincache_config config = recorder_config(recorder, PINCACHE_MONITOR_HOST);
    size_t longest = MIB;

    recorder->backend.max_region_bytes = longest;
    recorder->backend.max_regions = recorder->max_regions = 40;
    recorder->on_pin = refuse_long;
    recorder->shared = &longest;
    assert_int_equal(pincache_open(&config, &recorder->cache), 0);
    assert_int_equal(stats_of(recorder->cache).max_regions, 40);

    capture_begin();
    const int error = try_use(recorder, fake_page(0), MIB + 1, 0);
    assert_non_null(strstr(capture_end(), "the longest region that the backend (recorder) takes is 1 MiB"));
    assert_int_equal(error, -ENOMEM);
    use(recorder, fake_page(0) + 1, MIB, 0);
    assert_int_equal(stats_of(recorder->cache).uncached_by[PINCACHE_UNCACHED_TOO_LONG], 1);
    for (size_t i = 0; i < 64 * MIB / PAGE; i += 16)
        use(recorder, fake_page(i), 16 * PAGE, 0);
    assert_true(stats_of(recorder->cache).merges > 0);
    assert_int_equal(send_in_pieces(recorder, fake_page(0) + 128 * MIB, 16 * MIB), 16);
    recorder_close(recorder);
}

static int try_device(struct recorder *recorder, size_t number, size_t pages, struct pincache_lease **kept)
{
    struct pincache_lease *lease;
    const int error = pincache_acquire_tagged(recorder->cache, fake_page(1000 * number), pages * PAGE, PINCACHE_DEVICE,
                                              number, NULL, &lease);

    if (!error && kept)
        *kept = lease;
    else if (!error)
        pincache_release(lease);
    return error;
}

TEST(test_device_memory_has_a_limit_of_its_own_and_neither_kind_evicts_the_other)
{
    struct recorder *const recorder = recorder_new();
    struct pincache_config config = recorder_config(recorder, PINCACHE_MONITOR_HOST);
    struct pincache_lease *lease;

    config.max_bytes = 4 * PAGE;
    config.max_device_bytes = 100 * PAGE;
    assert_int_equal(pincache_open(&config, &recorder->cache), 0);
    assert_int_equal(try_use(recorder, fake_page(0), PAGE, PINCACHE_DEVICE), -EINVAL);

    const uint64_t host = use(recorder, fake_page(0), 4 * PAGE, 0);
    for (size_t i = 1; i <= 10; i++)
        assert_int_equal(try_device(recorder, i, 50, NULL), 0);
    assert_int_equal(use(recorder, fake_page(0), 4 * PAGE, 0), host);
    for (size_t i = 1; i <= 10; i++)
        use(recorder, fake_page(10 * i), 4 * PAGE, 0);
    assert_int_equal(stats_of(recorder->cache).device_bytes, 100 * PAGE);
    assert_int_equal(stats_of(recorder->cache).pinned_bytes, 4 * PAGE);

    assert_int_equal(try_device(recorder, 11, 60, &lease), 0);
    assert_int_equal(try_device(recorder, 12, 60, NULL), -EAGAIN);
    capture_begin();
    const int error = try_device(recorder, 13, 101, NULL);
    assert_non_null(strstr(capture_end(), "PINCACHE_MAX_DEVICE_BYTES"));
    assert_int_equal(error, -ENOMEM);
    pincache_release(lease);
    recorder_close(recorder);
}

TEST(test_a_full_device_evicts_its_own_regions_and_no_siblings)
{
    struct capacity device = {.limit = 4, .error = -ENOMEM}, host = {.limit = 4, .error = -ENOMEM};
    struct recorder *const recorder = open_with_capacity(&device, PINCACHE_BACKEND_MEMLOCK);
    struct recorder *const sibling = open_with_capacity(&host, PINCACHE_BACKEND_MEMLOCK);

    use(sibling, fake_page(0), PAGE, 0);
    for (size_t i = 1; i <= 10; i++)
        assert_int_equal(try_device(recorder, i, 3, NULL), 0);
    assert_int_equal(get(&sibling->unpins), 0);
    recorder_close(recorder);
    recorder_close(sibling);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_a_long_message_goes_quietly_through_a_limit_or_a_full_backend),
        ENTRY(test_a_prefix_takes_what_leases_leave_and_then_only_what_is_cached),
        ENTRY(test_no_region_is_longer_than_the_backend_takes_and_a_message_names_that_limit),
        ENTRY(test_device_memory_has_a_limit_of_its_own_and_neither_kind_evicts_the_other),
        ENTRY(test_a_full_device_evicts_its_own_regions_and_no_siblings),
    };

    return RUN_TESTS(tests);
}
