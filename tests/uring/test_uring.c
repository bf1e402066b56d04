/* The io_uring backend, on the real kernel. */
#include <pincache/pool.h>
#include <sys/resource.h>

#include "ring.h"

static struct io_uring ring;

static struct pincache *open_ring(unsigned setup, enum pincache_monitor monitor)
{
    const struct pincache_config config = {.struct_size = sizeof(config), .monitor = monitor};
    struct pincache *cache;

    require_ring(setup);
    assert_int_equal(io_uring_queue_init(4, &ring, setup), 0);
    assert_int_equal(pincache_uring_open(&ring, monitor ? &config : NULL, &cache), 0);
    return cache;
}

static void close_ring(struct pincache *cache)
{
    assert_int_equal(pincache_close(cache), 0);
    io_uring_queue_exit(&ring);
}

static void fill(struct pincache *cache, char *buffer, size_t length, char byte)
{
    struct pincache_lease *lease;

    CHECK(pincache_acquire(cache, buffer, length, PINCACHE_LOCAL_WRITE, &lease) == 0);
    CHECK(read_fixed(&ring, index_of(lease), buffer, length, byte) == (int)length);
    pincache_release(lease);
}

TEST(test_data_lands_in_the_new_pages_by_default)
{
    require_monitor();
    struct pincache *const cache = open_ring(0, PINCACHE_MONITOR_AUTO);

    assert_true(lands_after_reuse(cache, fill, false));
    close_ring(cache);
}

TEST(test_under_host_data_is_lost_unless_the_host_invalidates)
{
    struct pincache *const cache = open_ring(0, PINCACHE_MONITOR_HOST);

    assert_false(lands_after_reuse(cache, fill, false));
    assert_true(lands_after_reuse(cache, fill, true));
    close_ring(cache);
}

TEST(test_an_index_is_good_until_its_last_release)
{
    struct pincache *const cache = open_ring(0, PINCACHE_MONITOR_HOST);
    char *const memory = map_pages(2);
    struct pincache_lease *lease;

    fill(cache, memory, PAGE, 'a');
    assert_int_equal(pincache_acquire(cache, memory + PAGE, PAGE, PINCACHE_LOCAL_WRITE, &lease), 0);
    const int index = index_of(lease);
    pincache_invalidate(cache, memory, 2 * PAGE);
    assert_int_equal(pincache_flush(cache), 0);
    assert_int_equal(read_fixed(&ring, index, memory + PAGE + 10, 20, 'b'), 20);
    assert_true(is_filled(memory + PAGE + 10, 20, 'b'));
    pincache_release(lease);
    assert_int_equal(pincache_flush(cache), 0);
    assert_int_equal(read_fixed(&ring, index, memory + PAGE, 20, 'c'), -EFAULT);
    close_ring(cache);
    unmap_pages(memory, 2);
}

TEST(test_the_cache_owns_the_table_until_it_closes)
{
    struct pincache *const cache = open_ring(0, PINCACHE_MONITOR_HOST), *other = NULL;
    struct pincache_config bad = {.struct_size = sizeof(bad), .monitor = PINCACHE_MONITOR_WIDE + 1};

    assert_int_equal(pincache_uring_open(&ring, NULL, &other), -EBUSY);
    assert_int_equal(pincache_close(cache), 0);
    assert_int_equal(pincache_uring_open(&ring, &bad, &other), -EINVAL);
    bad = (struct pincache_config){0};
    assert_int_equal(pincache_uring_open(&ring, &bad, &other), -EINVAL);
    assert_int_equal(pincache_uring_open(NULL, NULL, &other), -EINVAL);
    assert_int_equal(pincache_uring_open(&ring, NULL, NULL), -EINVAL);
    assert_int_equal(pincache_uring_index(NULL), -EINVAL);
    assert_null(other);
    assert_int_equal(pincache_uring_open(&ring, NULL, &other), 0);
    close_ring(other);
}

TEST(test_a_single_issuer_ring_is_reclaimed_by_its_issuer)
{
    struct pincache *const cache = open_ring(IORING_SETUP_SINGLE_ISSUER, PINCACHE_MONITOR_HOST);
    char *const memory = map_pages(1);

    fill(cache, memory, PAGE, 'a');
    pincache_invalidate(cache, memory, PAGE);
    give_it_time();
    assert_int_equal(pincache_progress(cache, 5), 1);
    assert_int_equal(stats_of(cache).unpin_failures, 0);
    close_ring(cache);
    unmap_pages(memory, 1);
}

TEST(test_the_kernels_refusals_are_passed_on)
{
    struct pincache *const cache = open_ring(0, PINCACHE_MONITOR_HOST);
    char *const memory = map_pages(1);
    struct pincache_lease *lease;

    assert_int_equal(mprotect(memory, PAGE, PROT_READ), 0);
    assert_int_equal(pincache_acquire(cache, memory, PAGE, 0, &lease), -EFAULT);
    assert_int_equal(stats_of(cache).regions, 0);
    close_ring(cache);
    unmap_pages(memory, 1);
}

TEST(test_a_full_table_is_eagain_until_an_entry_is_free)
{
    enum { TABLE = 16384 };
    struct pincache *const cache = open_ring(0, PINCACHE_MONITOR_HOST);
    static struct pincache_lease *leases[TABLE + 1];

    if (stats_of(cache).max_bytes < 2 * PAGE * TABLE) {
        close_ring(cache);
        lacks("pinning a whole table", ENOMEM);
    }
    char *const memory = map_pages(1);
    for (size_t i = 0; i <= TABLE; i++)
        assert_int_equal(pincache_acquire(cache, memory, PAGE, PINCACHE_UNCACHED, &leases[i]), i < TABLE ? 0 : -EAGAIN);
    pincache_release(leases[100]);
    fill(cache, memory, PAGE, 'a');
    assert_int_equal(pincache_force_close(cache), 0);
    io_uring_queue_exit(&ring);
    unmap_pages(memory, 1);
}

TEST(test_no_descriptor_is_left_after_close_or_a_failed_open)
{
    const struct pincache_config bad = {.struct_size = sizeof(bad), .monitor = PINCACHE_MONITOR_WIDE + 1};
    struct pincache *cache = open_ring(0, PINCACHE_MONITOR_HOST), *other;

    assert_int_equal(pincache_close(cache), 0);
    const size_t before = open_descriptors();
    assert_int_equal(pincache_uring_open(&ring, &bad, &other), -EINVAL);
    assert_int_equal(pincache_uring_open(&ring, NULL, &cache), 0);
    assert_int_equal(pincache_uring_open(&ring, NULL, &other), -EBUSY);
    assert_int_equal(pincache_close(cache), 0);
    assert_int_equal(open_descriptors(), before);
    io_uring_queue_exit(&ring);
}

TEST(test_the_key_is_the_index)
{
    struct pincache *const cache = open_ring(0, PINCACHE_MONITOR_HOST);
    char *const memory = map_pages(3);
    struct pincache_keyed keyed;

    fill(cache, memory, PAGE, 'a');
    assert_int_equal(pincache_acquire_keyed(cache, memory + 2 * PAGE, PAGE, PINCACHE_LOCAL_WRITE, &keyed), 0);
    assert_int_not_equal(keyed.key, 0);
    assert_int_equal(keyed.key, index_of(keyed.lease));
    pincache_release(keyed.lease);
    close_ring(cache);
    unmap_pages(memory, 3);
}

/*
 * The cache itself refuses a buffer that is too long for this kernel, but passes on the longest that is allowed. That
 * pin then fails, since nothing is mapped at the address.
 */
TEST(test_a_buffer_longer_than_the_kernel_allows_is_refused_with_a_message)
{
    const struct pincache_config config = {
        .struct_size = sizeof(config), .monitor = PINCACHE_MONITOR_HOST, .max_bytes = SIZE_MAX};
    struct pincache *cache = open_ring(0, PINCACHE_MONITOR_HOST);
    struct iovec longest = {(void *)UINTPTR_MAX, 1024 * MIB};
    struct pincache_lease *lease;

    assert_int_equal(pincache_close(cache), 0);
    assert_int_equal(pincache_uring_open(&ring, &config, &cache), 0);
    do
        longest.iov_len *= 2;
    while (io_uring_register_buffers_update_tag(&ring, 0, &longest, NULL, 1) == -EOVERFLOW);
    const size_t limit = longest.iov_len / 2;

    capture_begin();
    assert_int_equal(pincache_acquire(cache, fake_page(0), limit + PAGE, 0, &lease), -ENOMEM);
    assert_non_null(strstr(capture_end(), "longest region"));
    assert_int_equal(stats_of(cache).pin_failures, 0);
    assert_int_not_equal(pincache_acquire(cache, fake_page(0), limit, 0, &lease), 0);
    assert_int_not_equal(stats_of(cache).pin_failures, 0);
    close_ring(cache);
}

/* Under a user id of its own, as the limit is shared by all of a user's processes. */
static void pin_under_a_low_limit(void *unused)
{
    const struct pincache_config config = {.struct_size = sizeof(config), .monitor = PINCACHE_MONITOR_HOST};
    char *const memory = map_pages(2 * MIB / PAGE);
    struct pincache_lease *lease;
    struct pincache *cache;

    (void)unused;
    CHECK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){MIB, MIB}) == 0 && setuid(100000 + (uid_t)getpid()) == 0);
    CHECK(io_uring_queue_init(4, &ring, 0) == 0 && pincache_uring_open(&ring, &config, &cache) == 0);
    CHECK(stats_of(cache).max_bytes == MIB);
    CHECK(pincache_acquire(cache, memory, 2 * MIB, 0, &lease) == -ENOMEM);
    /* Each region needs the quota of the one before, which is dead, and on some kernels still charged. */
    for (int round = 0; round < 3; round++) {
        fill(cache, memory, 3 * MIB / 4, 'a');
        pincache_invalidate(cache, memory, MIB);
    }
    CHECK(pincache_close(cache) == 0);
}

TEST(test_the_memlock_limit_is_the_default_and_freed_quota_is_reused)
{
    close_ring(open_ring(0, PINCACHE_MONITOR_HOST));
    if (geteuid() != 0)
        lacks("changing user", EPERM);
    in_child(pin_under_a_low_limit, NULL);
}

static void *compact_as_a_stranger(void *pool)
{
    CHECK(pincache_pool_compact(pool) == -EIO);
    return NULL;
}

TEST(test_only_the_issuer_can_give_back_the_segments_of_a_pool)
{
    struct pincache *const cache = open_ring(IORING_SETUP_SINGLE_ISSUER, PINCACHE_MONITOR_HOST);
    const struct pincache_pool_config config = {.struct_size = sizeof(config), .segment_size = 4 * PAGE};
    const struct pincache_region *region;
    struct pincache_pool *pool;
    void *block;

    assert_int_equal(pincache_pool_create(cache, &config, &pool), 0);
    assert_int_equal(pincache_pool_alloc(pool, 100, 0, &block, &region), 0);
    assert_int_equal(read_fixed(&ring, pincache_uring_index(region), block, 100, 'p'), 100);
    assert_true(is_filled(block, 100, 'p'));
    assert_int_equal(pincache_pool_free(pool, block), 0);
    join(spawn(compact_as_a_stranger, pool));
    assert_int_equal(pincache_pool_compact(pool), 1);
    assert_int_equal(stats_of(cache).regions, 0);
    pincache_pool_destroy(pool);
    close_ring(cache);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_data_lands_in_the_new_pages_by_default),
        ENTRY(test_under_host_data_is_lost_unless_the_host_invalidates),
        ENTRY(test_an_index_is_good_until_its_last_release),
        ENTRY(test_the_cache_owns_the_table_until_it_closes),
        ENTRY(test_a_single_issuer_ring_is_reclaimed_by_its_issuer),
        ENTRY(test_the_kernels_refusals_are_passed_on),
        ENTRY(test_a_full_table_is_eagain_until_an_entry_is_free),
        ENTRY(test_no_descriptor_is_left_after_close_or_a_failed_open),
        ENTRY(test_the_key_is_the_index),
        ENTRY(test_a_buffer_longer_than_the_kernel_allows_is_refused_with_a_message),
        ENTRY(test_the_memlock_limit_is_the_default_and_freed_quota_is_reused),
        ENTRY(test_only_the_issuer_can_give_back_the_segments_of_a_pool),
    };

    return RUN_TESTS(tests);
}
