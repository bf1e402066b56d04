/* The verbs backend on the fake device, whose limits can be small and whose registrations can be inspected. */
#include "fake.h"

TEST(test_one_call_gives_both_keys_on_a_miss_and_on_a_hit)
{
    struct pincache *const cache = open_fake(0, (struct pincache_config){0});
    struct pincache_verbs_keys keys;

    for (int round = 0; round < 3; round++) {
        for (size_t i = 0; i < 100; i++) {
            assert_int_equal(pincache_verbs_acquire(cache, lone_page(i) + 8, 8, PINCACHE_REMOTE_READ, &keys), 0);
            const struct fake_verbs_region region = registered(keys);
            assert_ptr_equal(region.addr, lone_page(i));
            assert_int_equal(region.access, IBV_ACCESS_REMOTE_READ);
            pincache_release(keys.lease);
        }
    }
    assert_int_equal(stats_of(cache).hits, 200);
    assert_int_equal(pincache_verbs_acquire(cache, lone_page(0) + 8, 8, PINCACHE_UNCACHED, &keys), 0);
    assert_int_equal(registered(keys).length, 8);
    pincache_release(keys.lease);
    close_fake(cache);
}

TEST(test_a_failed_acquire_leaves_the_keys_alone)
{
    struct pincache *const cache = open_fake(0, (struct pincache_config){0});
    struct pincache_verbs_keys keys = {NULL, 1, 2};

    assert_int_equal(pincache_verbs_acquire(NULL, lone_page(0), 1, 0, &keys), -EINVAL);
    assert_int_equal(pincache_verbs_acquire(cache, lone_page(0), 0, 0, &keys), -EINVAL);
    assert_int_equal(pincache_verbs_acquire(cache, lone_page(0), 1, 0, NULL), -EINVAL);
    fake_verbs_set(&(struct fake_verbs_settings){.register_error = EFAULT});
    assert_int_equal(pincache_verbs_acquire(cache, lone_page(0), 1, 0, &keys), -EFAULT);
    assert_true(!keys.lease && keys.lkey == 1 && keys.rkey == 2);
    close_fake(cache);
}

/* Send from a buffer, let a peer read it, and let a peer write it. Returns how many registrations that took. */
static uint64_t pins_for_three_uses(unsigned access)
{
    const unsigned uses[] = {0, PINCACHE_REMOTE_READ, PINCACHE_REMOTE_WRITE};
    struct pincache *const cache = open_fake(0, (struct pincache_config){.access = access});
    const uint64_t before = fake_verbs_counts().registrations;
    struct pincache_verbs_keys keys;

    for (size_t i = 0; i < ARRAY_SIZE(uses); i++) {
        assert_int_equal(pincache_verbs_acquire(cache, lone_page(0), PAGE, uses[i], &keys), 0);
        assert_int_equal(registered(keys).access & ~IBV_ACCESS_LOCAL_WRITE, uses[i] | access);
        pincache_release(keys.lease);
    }
    close_fake(cache);
    return fake_verbs_counts().registrations - before;
}

TEST(test_access_in_the_config_makes_a_buffer_used_in_three_ways_one_region)
{
    assert_int_equal(pins_for_three_uses(0), 3);
    assert_int_equal(pins_for_three_uses(PINCACHE_REMOTE_READ | PINCACHE_REMOTE_WRITE), 1);
}

TEST(test_the_cache_evicts_before_it_reaches_max_mr)
{
    enum { MAX_MR = 4 };
    struct pincache_verbs_keys keys[MAX_MR + 1];

    fake_verbs_set(&(struct fake_verbs_settings){.max_mr = MAX_MR});
    struct pincache *const cache = open_fake(0, (struct pincache_config){.max_regions = 100});
    assert_int_equal(stats_of(cache).max_regions, MAX_MR);
    for (size_t i = 0; i <= MAX_MR; i++)
        assert_int_equal(pincache_verbs_acquire(cache, lone_page(i), 1, 0, &keys[i]), i < MAX_MR ? 0 : -EAGAIN);
    for (size_t i = 0; i < MAX_MR; i++)
        pincache_release(keys[i].lease);
    for (size_t i = 0; i < 100; i++)
        use_once(cache, lone_page(i), 1);
    assert_int_equal(stats_of(cache).pin_failures, 0);
    close_fake(cache);
}

TEST(test_a_request_over_max_mr_size_is_refused_with_a_message)
{
    struct pincache_verbs_keys keys;

    fake_verbs_set(&(struct fake_verbs_settings){.max_mr_size = MIB});
    struct pincache *const cache = open_fake(0, (struct pincache_config){0});
    capture_begin();
    assert_int_equal(pincache_verbs_acquire(cache, fake_page(0), MIB + 1, 0, &keys), -ENOMEM);
    const char *const message = capture_end();
    assert_true(strstr(message, "1 MiB") && strstr(message, "fake0"));
    /* As whole pages, this one would be too long. */
    use_once(cache, fake_page(0) + 1, MIB);
    assert_int_equal(stats_of(cache).pin_failures, 0);
    close_fake(cache);
}

TEST(test_merging_stays_under_max_mr_size)
{
    fake_verbs_set(&(struct fake_verbs_settings){.max_mr_size = 8 * PAGE});
    struct pincache *const cache = open_fake(0, (struct pincache_config){0});

    for (size_t i = 0; i < 100; i++)
        use_once(cache, fake_page(i), 3 * PAGE);
    assert_int_not_equal(stats_of(cache).merges, 0);
    assert_int_equal(stats_of(cache).pin_failures, 0);
    close_fake(cache);
}

TEST(test_a_device_that_will_not_tell_its_limits_still_works)
{
    fake_verbs_set(&(struct fake_verbs_settings){.query_error = EIO});
    struct pincache *const cache = open_fake(0, (struct pincache_config){0});

    use_once(cache, fake_page(0), MIB);
    close_fake(cache);
}

/* The queues' share of the limit is unknown to the cache, so the device refuses first. */
TEST(test_a_gibibyte_goes_through_8_mib_with_two_pieces_in_flight)
{
    const size_t length = 1024 * MIB, window = 5 * MIB;
    struct pincache_lease *before = NULL, *lease;
    size_t leased, short_pieces = 0;

    fake_verbs_set(&(struct fake_verbs_settings){.max_bytes = 8 * MIB - MIB / 4});
    struct pincache *const cache = open_fake(0, (struct pincache_config){.max_bytes = 8 * MIB});
    for (size_t done = 0; done < length; done += leased) {
        char *const piece = fake_page(0) + done;
        const size_t wanted = length - done < window ? length - done : window;
        struct fake_verbs_region region;

        assert_int_equal(pincache_acquire_prefix(cache, piece, wanted, 0, &lease, &leased), 0);
        assert_true(fake_verbs_find(pincache_verbs_mr(pincache_lease_region(lease))->lkey, &region));
        assert_true((char *)region.addr <= piece && piece + leased <= (char *)region.addr + region.length);
        short_pieces += leased < wanted;
        pincache_release(before);
        before = lease;
    }
    pincache_release(before);
    assert_int_not_equal(short_pieces, 0);
    close_fake(cache);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_one_call_gives_both_keys_on_a_miss_and_on_a_hit),
        ENTRY(test_a_failed_acquire_leaves_the_keys_alone),
        ENTRY(test_access_in_the_config_makes_a_buffer_used_in_three_ways_one_region),
        ENTRY(test_the_cache_evicts_before_it_reaches_max_mr),
        ENTRY(test_a_request_over_max_mr_size_is_refused_with_a_message),
        ENTRY(test_merging_stays_under_max_mr_size),
        ENTRY(test_a_device_that_will_not_tell_its_limits_still_works),
        ENTRY(test_a_gibibyte_goes_through_8_mib_with_two_pieces_in_flight),
    };

    return RUN_TESTS(tests);
}
