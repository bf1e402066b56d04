/* Hazard pointers, parking and grace periods, each in the one schedule that a missing step would get wrong. */
#include <linux/membarrier.h>
#include <pincache/tree.h>
#include <sys/syscall.h>

#include "script.h"
#include "support/recorder.h"

static struct recorder *recorder;
static struct pincache_lease *lease;

static void invalidate_and_unpin(void)
{
    pincache_invalidate(recorder->cache, fake_page(0), PAGE);
    pincache_progress(recorder->cache, 100);
}

TEST(test_a_region_that_dies_just_before_the_hazard_pointer_is_set_is_no_hit)
{
    recorder = open_manual();
    const uint64_t number = use_and_hit(recorder, fake_page(0), PAGE);

    script_at("before-hazard", invalidate_and_unpin);
    assert_int_equal(pincache_lookup(recorder->cache, fake_page(0), PAGE, 0, &lease), -ENOENT);
    script_done();
    assert_int_equal(times_unpinned(recorder, number), 1);
    recorder_close(recorder);
}

/* Unpin page 0, and pin other pages until one of them gets its record. */
static void reuse_the_record(void)
{
    struct pincache_lease *const old = lease_on(recorder, fake_page(0), PAGE, 0);
    const struct pincache_region *const region = pincache_lease_region(old);

    pincache_release(old);
    invalidate_and_unpin();
    for (size_t page = 2;; page += 2) {
        struct pincache_lease *const other = lease_on(recorder, fake_page(page), PAGE, 0);
        const bool reused = pincache_lease_region(other) == region;

        pincache_release(other);
        if (reused)
            return;
        usleep(1000);
    }
}

TEST(test_a_record_that_becomes_another_region_under_a_hint_is_no_hit)
{
    recorder = open_manual();
    use_and_hit(recorder, fake_page(0), PAGE);
    script_at("before-hazard", reuse_the_record);
    assert_int_equal(pincache_lookup(recorder->cache, fake_page(0), PAGE, 0, &lease), -ENOENT);
    script_done();
    recorder_close(recorder);
}

static void move_from_hazard_pointer_to_count(void)
{
    struct pincache_lease *const counted = pincache_retain(lease);

    pincache_release(lease);
    lease = counted;
}

TEST(test_a_lease_that_moves_from_hazard_pointer_to_count_during_a_scan_is_seen)
{
    recorder = open_manual();
    lease = lease_on(recorder, fake_page(0), PAGE, 0);
    pincache_invalidate(recorder->cache, fake_page(0), PAGE);
    script_at("between-hazards-and-counts", move_from_hazard_pointer_to_count);
    assert_int_equal(pincache_progress(recorder->cache, 100), 0);
    script_done();
    pincache_release(lease);
    assert_int_equal(pincache_progress(recorder->cache, 100), 1);
    recorder_close(recorder);
}

/*
 * The next test imitates a store buffer. A lease is the address of its hazard pointer, so the test can take the value
 * out of that pointer, and put it back only when reclaim calls membarrier.
 */
static void *buffered;

static void *exchange_hazard(void *record)
{
    return atomic_exchange_explicit((_Atomic(void *) *)lease, record, memory_order_relaxed);
}

static void drain_the_store_buffer(void)
{
    exchange_hazard(buffered);
}

TEST(test_a_hazard_pointer_that_is_still_in_a_store_buffer_is_seen)
{
    if (syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0))
        lacks("membarrier", errno);
    recorder = open_manual();
    /* Reclaim skips the barrier for a record that was never hit, so the lease must come from a hit. */
    use_and_hit(recorder, fake_page(0), PAGE);
    lease = lease_on(recorder, fake_page(0), PAGE, 0);
    buffered = exchange_hazard(NULL);
    pincache_invalidate(recorder->cache, fake_page(0), PAGE);
    script_at("membarrier", drain_the_store_buffer);
    assert_int_equal(pincache_progress(recorder->cache, 100), 0);
    script_done();
    pincache_release(lease);
    assert_int_equal(pincache_progress(recorder->cache, 100), 1);
    recorder_close(recorder);
}

/* A lease that the record counts, with no hazard pointer beside it. */
static struct pincache_lease *counted_lease_on(const char *page)
{
    struct pincache_lease *const first = lease_on(recorder, page, PAGE, 0), *const counted = pincache_retain(first);

    pincache_release(first);
    return counted;
}

TEST(test_the_last_release_hands_a_dead_parked_record_to_reclaim)
{
    recorder = open_manual();
    lease = counted_lease_on(fake_page(0));
    pincache_invalidate(recorder->cache, fake_page(0), PAGE);
    assert_int_equal(pincache_progress(recorder->cache, 100), 0);
    pincache_release(lease);
    assert_int_equal(pincache_progress(recorder->cache, 100), 1);
    recorder_close(recorder);
}

TEST(test_the_last_release_gives_a_live_parked_record_back_to_the_hand)
{
    recorder = open_manual();
    lease = counted_lease_on(fake_page(0));
    assert_int_equal(pincache_evict(recorder->cache, PAGE), 0);
    pincache_release(lease);
    assert_int_equal(pincache_evict(recorder->cache, PAGE), 1);
    recorder_close(recorder);
}

TEST(test_a_parked_record_that_dies_as_it_is_unparked_is_unpinned_once)
{
    recorder = open_manual();
    lease = counted_lease_on(fake_page(0));
    assert_int_equal(pincache_evict(recorder->cache, PAGE), 0);
    script_at("after-unpark", invalidate_and_unpin);
    pincache_release(lease);
    script_done();
    assert_int_equal(pincache_flush(recorder->cache), 0);
    assert_int_equal(times_unpinned(recorder, 1), 1);
    recorder_close(recorder);
}

/*
 * Runs after the hand has scanned, and just before it parks the record. A hit takes a hazard pointer, and the counted
 * lease ends. The record is killed, and so queued for reclaim. The hit is then retained, which makes a counted lease.
 */
static void die_between_two_counted_leases(void)
{
    struct pincache_lease *const hit = lease_on(recorder, fake_page(0), PAGE, 0);

    pincache_release(lease);
    pincache_invalidate(recorder->cache, fake_page(0), PAGE);
    lease = pincache_retain(hit);
    pincache_release(hit);
}

TEST(test_the_hand_does_not_park_a_record_that_reclaim_has)
{
    recorder = open_manual();
    lease = counted_lease_on(fake_page(0));
    script_at("before-park", die_between_two_counted_leases);
    assert_int_equal(pincache_evict(recorder->cache, PAGE), 0);
    script_done();
    assert_int_equal(times_unpinned(recorder, 1), 0);
    pincache_release(lease);
    assert_int_equal(pincache_progress(recorder->cache, 100), 1);
    recorder_close(recorder);
}

static void release_the_lease(void)
{
    pincache_release(lease);
}

TEST(test_a_lease_that_ends_while_the_held_are_counted_makes_no_request_fail)
{
    recorder = open_limited(PAGE, 0, PINCACHE_RECLAIM_MANUAL);
    lease = counted_lease_on(lone_page(0));
    assert_int_equal(try_use(recorder, lone_page(1), PAGE, 0), -EAGAIN);
    script_at("between-hazards-and-parked", release_the_lease);
    assert_int_equal(try_use(recorder, lone_page(1), PAGE, 0), 0);
    script_done();
    recorder_close(recorder);
}

static void move_from_hazard_pointer_to_parked(void)
{
    move_from_hazard_pointer_to_count();
    pincache_invalidate(recorder->cache, lone_page(0), PAGE);
}

TEST(test_a_region_that_is_parked_while_the_held_are_counted_is_counted_once)
{
    recorder = open_limited(2 * PAGE, 0, PINCACHE_RECLAIM_MANUAL);
    use(recorder, lone_page(1), PAGE, 0);
    lease = lease_on(recorder, lone_page(0), PAGE, 0);
    script_at("between-hazards-and-parked", move_from_hazard_pointer_to_parked);
    assert_int_equal(try_use(recorder, lone_page(2), PAGE, 0), 0);
    script_done();
    pincache_release(lease);
    recorder_close(recorder);
}

static int invalidate_in_pin(struct recorder *self, struct registration *registration)
{
    pincache_invalidate(self->cache, registration->region.addr, 1);
    return 0;
}

TEST(test_a_region_that_is_invalidated_while_pending_never_goes_live)
{
    recorder = open_manual();
    recorder->on_pin = invalidate_in_pin;
    use(recorder, fake_page(0), PAGE, 0);
    assert_false(is_cached(recorder, fake_page(0), PAGE, 0));
    recorder_close(recorder);
}

static struct pincache_tree *tree;
static pthread_t cleaner;
static counter cleaned;

static void *clean(void *unused)
{
    (void)unused;
    CHECK(pincache_tree_clean(tree) == 0);
    set(&cleaned, 1);
    return NULL;
}

static void try_to_end_a_grace_period(void)
{
    cleaner = spawn(clean, NULL);
    give_it_time();
    give_it_time();
    const bool grace_period_waits = !get(&cleaned);
    CHECK(grace_period_waits);
}

static void try_a_grace_period_at(const char *point)
{
    set(&cleaned, 0);
    CHECK(pincache_tree_create(NULL, NULL, &tree) == 0 && pincache_tree_insert(tree, 1, 1, NULL, 0) == 0);
    script_at(point, try_to_end_a_grace_period);
}

static void see_the_grace_period_end(void)
{
    script_done();
    join(cleaner);
    pincache_tree_destroy(tree);
}

TEST(test_a_grace_period_waits_for_a_search)
{
    void *value;

    try_a_grace_period_at("walk");
    assert_int_equal(pincache_tree_find(tree, 1, 1, &value), 0);
    see_the_grace_period_end();
}

TEST(test_a_grace_period_waits_for_a_writer)
{
    try_a_grace_period_at("commit");
    assert_int_equal(pincache_tree_insert(tree, 2, 2, NULL, 0), 0);
    see_the_grace_period_end();
}

TEST(test_a_grace_period_waits_for_an_invalidation)
{
    recorder = open_manual();
    use(recorder, fake_page(0), PAGE, 0);
    try_a_grace_period_at("before-kill");
    pincache_invalidate(recorder->cache, fake_page(0), PAGE);
    see_the_grace_period_end();
    recorder_close(recorder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_a_region_that_dies_just_before_the_hazard_pointer_is_set_is_no_hit),
        ENTRY(test_a_record_that_becomes_another_region_under_a_hint_is_no_hit),
        ENTRY(test_a_lease_that_moves_from_hazard_pointer_to_count_during_a_scan_is_seen),
        ENTRY(test_a_hazard_pointer_that_is_still_in_a_store_buffer_is_seen),
        ENTRY(test_the_last_release_hands_a_dead_parked_record_to_reclaim),
        ENTRY(test_the_last_release_gives_a_live_parked_record_back_to_the_hand),
        ENTRY(test_a_parked_record_that_dies_as_it_is_unparked_is_unpinned_once),
        ENTRY(test_the_hand_does_not_park_a_record_that_reclaim_has),
        ENTRY(test_a_lease_that_ends_while_the_held_are_counted_makes_no_request_fail),
        ENTRY(test_a_region_that_is_parked_while_the_held_are_counted_is_counted_once),
        ENTRY(test_a_region_that_is_invalidated_while_pending_never_goes_live),
        ENTRY(test_a_grace_period_waits_for_a_search),
        ENTRY(test_a_grace_period_waits_for_a_writer),
        ENTRY(test_a_grace_period_waits_for_an_invalidation),
    };

    return RUN_TESTS(tests);
}
