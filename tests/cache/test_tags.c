/* Device memory, on a mock device whose allocations share pages. */
#include "support/recorder.h"

enum { UNIT = 256, UNITS = 64 };

/* Like a GPU driver: each allocation gets a new id, and freeing tells nobody. */
struct device {
    uint64_t owner[UNITS], last_id;
};

struct allocation {
    char *addr;
    size_t length;
    uint64_t id;
};

static struct allocation allocate(struct device *device, size_t first, size_t units)
{
    device->last_id++;
    for (size_t i = first; i < first + units; i++)
        device->owner[i] = device->last_id;
    return (struct allocation){fake_page(0) + first * UNIT, units * UNIT, device->last_id};
}

/* The device registers only bytes of one allocation, and must be told which. */
static int pin_on_the_device(struct recorder *recorder, struct registration *registration)
{
    const struct pincache_region *const region = &registration->region;
    const struct device *const device = region->arg;
    const size_t offset = (size_t)((char *)region->addr - fake_page(0));

    if (!region->tag)
        return 0;
    CHECK(device == recorder->shared);
    for (size_t i = offset / UNIT; i <= (offset + region->length - 1) / UNIT; i++)
        if (device->owner[i] != region->tag)
            return -EFAULT;
    return 0;
}

static struct recorder *open_on(struct device *device, enum pincache_monitor monitor)
{
    struct recorder *const recorder = recorder_open(monitor, PINCACHE_RECLAIM_MANUAL);

    recorder->on_pin = pin_on_the_device;
    recorder->shared = device;
    return recorder;
}

static struct pincache_lease *lease_tagged(struct recorder *recorder, struct allocation buffer, unsigned flags)
{
    struct pincache_lease *lease;

    CHECK(pincache_acquire_tagged(recorder->cache, buffer.addr, buffer.length, flags, buffer.id, recorder->shared,
                                  &lease) == 0);
    CHECK(registration_of(lease)->region.tag == buffer.id);
    return lease;
}

static uint64_t use_tagged(struct recorder *recorder, struct allocation buffer, unsigned flags)
{
    struct pincache_lease *const lease = lease_tagged(recorder, buffer, flags);
    const uint64_t number = registration_of(lease)->number;

    pincache_release(lease);
    return number;
}

static bool is_cached_tagged(struct recorder *recorder, struct allocation buffer)
{
    struct pincache_lease *lease = NULL;
    const int error = pincache_lookup_tagged(recorder->cache, buffer.addr, buffer.length, 0, buffer.id, &lease);

    CHECK(error == 0 || error == -ENOENT);
    pincache_release(lease);
    return !error;
}

TEST(test_a_tag_of_zero_is_refused)
{
    struct recorder *const recorder = open_manual();
    struct pincache_lease *lease;

    use(recorder, fake_page(0), PAGE, 0);
    assert_int_equal(pincache_acquire_tagged(recorder->cache, fake_page(0), 1, 0, 0, NULL, &lease), -EINVAL);
    assert_int_equal(pincache_lookup_tagged(recorder->cache, fake_page(0), 1, 0, 0, &lease), -EINVAL);
    recorder_close(recorder);
}

TEST(test_neighbours_in_one_page_are_cached_apart_under_any_monitor)
{
    for (enum pincache_monitor monitor = PINCACHE_MONITOR_AUTO; monitor <= PINCACHE_MONITOR_OFF; monitor++) {
        struct device device = {0};
        struct allocation buffers[16];

        /* AUTO is KERNEL wherever that works. */
        if (monitor == PINCACHE_MONITOR_KERNEL)
            continue;
        struct recorder *const recorder = open_on(&device, monitor);
        for (size_t i = 0; i < ARRAY_SIZE(buffers); i++)
            buffers[i] = allocate(&device, i, 1);
        for (size_t i = 0; i < 3 * ARRAY_SIZE(buffers); i++)
            assert_int_equal(use_tagged(recorder, buffers[i % ARRAY_SIZE(buffers)], 0), i % ARRAY_SIZE(buffers) + 1);
        assert_int_equal(stats_of(recorder->cache).pinned_bytes, ARRAY_SIZE(buffers) * PAGE);
        pincache_invalidate(recorder->cache, buffers[1].addr, UNIT);
        assert_true(is_cached_tagged(recorder, buffers[0]) && is_cached_tagged(recorder, buffers[2]));
        assert_false(is_cached_tagged(recorder, buffers[1]));
        recorder_close(recorder);
    }
}

TEST(test_an_address_that_comes_back_with_another_tag_is_fresh)
{
    struct device device = {0};
    struct recorder *const recorder = open_on(&device, PINCACHE_MONITOR_OFF);
    const struct allocation old = allocate(&device, 0, 4);
    struct pincache_lease *const lease = lease_tagged(recorder, old, 0);
    const struct allocation fresh = allocate(&device, 3, 1);

    assert_false(is_cached_tagged(recorder, fresh));
    assert_true(is_cached_tagged(recorder, old));
    assert_int_equal(use_tagged(recorder, fresh, 0), 2);
    assert_false(is_cached_tagged(recorder, old));
    assert_int_equal(pincache_progress(recorder->cache, 9), 0);
    pincache_release(lease);
    assert_int_equal(pincache_progress(recorder->cache, 9), 1);
    assert_int_equal(times_unpinned(recorder, 1), 1);

    use_tagged(recorder, allocate(&device, 3, 1), PINCACHE_UNCACHED);
    assert_false(is_cached_tagged(recorder, fresh));
    recorder_close(recorder);
}

TEST(test_tagged_and_untagged_regions_never_serve_each_other)
{
    struct device device = {0};
    struct recorder *const recorder = open_on(&device, PINCACHE_MONITOR_HOST);
    const struct allocation buffer = allocate(&device, 0, 4);

    assert_int_equal(use_tagged(recorder, buffer, 0), 1);
    assert_false(is_cached(recorder, buffer.addr, 1, 0));
    assert_int_equal(use(recorder, buffer.addr, buffer.length, 0), 2);
    assert_int_equal(use_tagged(recorder, buffer, 0), 1);
    assert_int_equal(use_tagged(recorder, buffer, PINCACHE_REMOTE_READ), 3);
    assert_true(is_cached(recorder, buffer.addr, 1, 0));
    recorder_close(recorder);
}

TEST(test_random_allocations_are_pinned_once_each)
{
    struct device device = {0};
    struct recorder *const recorder = open_on(&device, PINCACHE_MONITOR_OFF);
    struct random random = random_stream(0);
    struct allocation recent[8];

    for (size_t round = 0; round < 20000; round++) {
        const size_t units = 1 + random_below(&random, 6);

        recent[round % 8] = allocate(&device, random_below(&random, UNITS - units + 1), units);
        assert_int_equal(use_tagged(recorder, recent[round % 8], 0), round + 1);

        const struct allocation other = recent[random_below(&random, round < 8 ? round + 1 : 8)];
        bool whole = true;
        for (size_t offset = 0; offset < other.length; offset += UNIT)
            whole &= device.owner[(size_t)(other.addr + offset - fake_page(0)) / UNIT] == other.id;
        assert_int_equal(is_cached_tagged(recorder, other), whole);
    }
    recorder_close(recorder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_a_tag_of_zero_is_refused),
        ENTRY(test_neighbours_in_one_page_are_cached_apart_under_any_monitor),
        ENTRY(test_an_address_that_comes_back_with_another_tag_is_fresh),
        ENTRY(test_tagged_and_untagged_regions_never_serve_each_other),
        ENTRY(test_random_allocations_are_pinned_once_each),
    };

    return RUN_TESTS(tests);
}
