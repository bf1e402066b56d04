/*
 * Each call reaches its own ring, from any thread.
 *
 * Two threads each register a ring's descriptor, and both get index 0. From liburing 2.4, a register call on the first
 * ring by the second thread would act on the second ring. "make test-liburing" runs this on such a liburing.
 */
#include "ring.h"

/* How a thread names its ring. */
enum naming {
    REGISTERED,    /* by a descriptor, which it registers too */
    CLOSED_AFTER,  /* the same, and it closes the descriptor once the cache is open */
    CLOSED_BEFORE, /* by its index alone, from the start */
};

struct side {
    enum naming naming;
    enum pincache_reclaim reclaim;
    struct io_uring ring;
    struct pincache *cache;
    char *memory;
    struct pincache_lease *lease;
    int index;
    struct stop stop;
    int read_afterwards;
};

static void close_descriptor(struct io_uring *ring)
{
#ifdef IO_URING_VERSION_MAJOR /* 2.4 or later */
    CHECK(io_uring_close_ring_fd(ring) == 1);
#else
    CHECK(ring == NULL);
#endif
}

/* Open a ring and its cache, and lease one page. */
static void begin(struct side *side)
{
    const struct pincache_config config = {
        .struct_size = sizeof(config), .monitor = PINCACHE_MONITOR_HOST, .reclaim = side->reclaim};

    CHECK(io_uring_queue_init(4, &side->ring, 0) == 0 && io_uring_register_ring_fd(&side->ring) == 1);
    if (side->naming == CLOSED_BEFORE)
        close_descriptor(&side->ring);
    CHECK(pincache_uring_open(&side->ring, &config, &side->cache) == 0);
    if (side->naming == CLOSED_AFTER)
        close_descriptor(&side->ring);
    side->memory = map_pages(1);
    CHECK(pincache_acquire(side->cache, side->memory, PAGE, PINCACHE_LOCAL_WRITE, &side->lease) == 0);
    side->index = index_of(side->lease);
}

/* Note whether the page's entry is still in the table, and close. */
static void end(struct side *side)
{
    side->read_afterwards = read_fixed(&side->ring, side->index, side->memory, PAGE, 'a');
    pincache_release(side->lease);
    CHECK(pincache_close(side->cache) == 0);
    io_uring_queue_exit(&side->ring);
    unmap_pages(side->memory, 1);
}

static void *own_an_idle_region(void *argument)
{
    struct side *const side = argument;

    begin(side);
    pincache_release(side->lease);
    side->lease = NULL;
    stop_here(&side->stop);
    end(side);
    return NULL;
}

/* While @other has an idle region, this thread, with a leased region in its own ring, calls @act on the other cache. */
static void beside_another_ring(struct side *other, void (*act)(struct side *other))
{
    struct side own = {.reclaim = PINCACHE_RECLAIM_MANUAL};

    require_ring(0);
    const pthread_t thread = spawn(own_an_idle_region, other);
    WAIT_UNTIL(get(&other->stop.arrived));
    begin(&own);
    CHECK(own.index == other->index && own.ring.enter_ring_fd == other->ring.enter_ring_fd);
    act(other);
    set(&other->stop.open, 1);
    join(thread);
    end(&own);
    assert_int_equal(own.read_afterwards, PAGE);
}

static void evict(struct side *other)
{
    CHECK(pincache_evict(other->cache, SIZE_MAX) == 1);
}

TEST(test_an_eviction_by_another_thread_clears_the_entry_of_the_right_ring)
{
    struct side other = {.reclaim = PINCACHE_RECLAIM_MANUAL};

    beside_another_ring(&other, evict);
    assert_int_equal(other.read_afterwards, -EFAULT);
}

static void let_the_background_thread_unpin(struct side *other)
{
    pincache_invalidate(other->cache, other->memory, PAGE);
    WAIT_UNTIL(stats_of(other->cache).unpins || stats_of(other->cache).unpin_failures);
    CHECK(stats_of(other->cache).unpin_failures == 0);
}

TEST(test_the_background_thread_reaches_a_registered_ring)
{
    struct side other = {.reclaim = PINCACHE_RECLAIM_THREAD};

    beside_another_ring(&other, let_the_background_thread_unpin);
    assert_int_equal(other.read_afterwards, -EFAULT);
}

#ifdef IO_URING_VERSION_MAJOR
static void require_rings_without_descriptors(void)
{
    struct io_uring ring;

    require_ring(0);
    assert_int_equal(io_uring_queue_init(1, &ring, 0), 0);
    const bool able = ring.features & IORING_FEAT_REG_REG_RING;
    io_uring_queue_exit(&ring);
    if (!able)
        lacks("a ring without a descriptor", EOPNOTSUPP);
}

TEST(test_a_ring_is_reached_after_its_owner_closes_the_descriptor)
{
    struct side other = {.naming = CLOSED_AFTER, .reclaim = PINCACHE_RECLAIM_MANUAL};

    require_rings_without_descriptors();
    beside_another_ring(&other, evict);
    assert_int_equal(other.read_afterwards, -EFAULT);
}

static void fail_to_flush(struct side *other)
{
    CHECK(pincache_flush(other->cache) == -EIO);
}

TEST(test_a_ring_that_never_had_a_descriptor_is_left_to_its_thread)
{
    struct side other = {.naming = CLOSED_BEFORE, .reclaim = PINCACHE_RECLAIM_THREAD};

    require_rings_without_descriptors();
    beside_another_ring(&other, fail_to_flush);
    assert_int_equal(other.read_afterwards, PAGE);
}
#endif

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_an_eviction_by_another_thread_clears_the_entry_of_the_right_ring),
        ENTRY(test_the_background_thread_reaches_a_registered_ring),
#ifdef IO_URING_VERSION_MAJOR
        ENTRY(test_a_ring_is_reached_after_its_owner_closes_the_descriptor),
        ENTRY(test_a_ring_that_never_had_a_descriptor_is_left_to_its_thread),
#endif
    };

    return RUN_TESTS(tests);
}
