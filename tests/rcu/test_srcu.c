/* SRCU readers and the two-phase counter under them. */
#include "rcu/read.h"
#include "rcu/srcu.h"

#include "support/harness.h"

static void *synchronize(void *done)
{
    srcu_synchronize();
    set(done, 1);
    return NULL;
}

TEST(test_synchronize_waits_for_the_outermost_section)
{
    const struct srcu_reader outer = srcu_read_lock(), inner = srcu_read_lock();
    counter done = 0;
    const pthread_t thread = spawn(synchronize, &done);

    srcu_read_unlock(inner);
    give_it_time();
    assert_int_equal(get(&done), 0);
    srcu_read_unlock(outer);
    join(thread);
}

TEST(test_overlapping_sections_do_not_hold_synchronize_up)
{
    struct srcu_reader held = srcu_read_lock();
    counter done = 0;
    const pthread_t thread = spawn(synchronize, &done);

    /* At no instant is there no reader. */
    while (!get(&done)) {
        const struct srcu_reader next = srcu_read_lock();

        srcu_read_unlock(held);
        held = next;
        usleep(100);
    }
    srcu_read_unlock(held);
    join(thread);
}

static void *unlock(void *reader)
{
    srcu_read_unlock(*(struct srcu_reader *)reader);
    return NULL;
}

TEST(test_another_thread_may_end_a_section)
{
    struct srcu_reader reader = srcu_read_lock();
    const pthread_t thread = spawn(unlock, &reader);

    srcu_synchronize();
    join(thread);
}

static void synchronize_here(void *unused)
{
    (void)unused;
    read_synchronize();
}

TEST(test_a_child_of_fork_has_none_of_its_parents_readers)
{
    const struct srcu_reader reader = srcu_read_lock();

    in_child(synchronize_here, NULL);
    srcu_read_unlock(reader);
}

TEST(test_a_bounded_wait_says_whether_the_threads_left)
{
    struct two_phase inside = {0};
    const unsigned ticket = two_phase_enter(&inside);

    assert_false(two_phase_wait_for(&inside, MILLISECOND));
    two_phase_leave(&inside, ticket);
    assert_true(two_phase_wait_for(&inside, 0));
}

static _Atomic(long *) published;

static void read_published(struct crew *crew, size_t index)
{
    (void)index;
    while (!get(&crew->stopping)) {
        const struct srcu_reader reader = srcu_read_lock();
        const volatile long *const number = atomic_load_explicit(&published, memory_order_seq_cst);

        sched_yield();
        CHECK(*number == 42);
        srcu_read_unlock(reader);
    }
}

TEST(test_what_a_reader_loaded_lasts_until_it_leaves)
{
    long numbers[2] = {42, 0};
    struct crew readers;

    atomic_store_explicit(&published, numbers, memory_order_seq_cst);
    crew_start(&readers, 3, read_published, NULL);
    const double end = seconds_now() + 0.2;
    for (size_t i = 1; i < 10 || seconds_now() < end; i++) {
        numbers[i % 2] = 42;
        long *const old = atomic_exchange_explicit(&published, &numbers[i % 2], memory_order_seq_cst);

        srcu_synchronize();
        *old = 0;
    }
    crew_stop(&readers);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_synchronize_waits_for_the_outermost_section),
        ENTRY(test_overlapping_sections_do_not_hold_synchronize_up),
        ENTRY(test_another_thread_may_end_a_section),
        ENTRY(test_a_child_of_fork_has_none_of_its_parents_readers),
        ENTRY(test_a_bounded_wait_says_whether_the_threads_left),
        ENTRY(test_what_a_reader_loaded_lasts_until_it_leaves),
    };

    return RUN_TESTS(tests);
}
