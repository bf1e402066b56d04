/*
 * A two-phase counter, as in SRCU: it counts the threads inside some code, so that another thread can wait for those
 * that entered before it began to wait.
 *
 * - A waiter must see each of the two counts at zero once.
 * - A thread that enters joins the current phase, and a waiter flips the phase only when the other count is zero. So a
 *   stream of new threads cannot hold a waiter up for ever.
 * - Nobody takes a lock, and leaving is a thread's last access to the counter, so the waiter may free it.
 */
#ifndef RCU_TWO_PHASE_H
#define RCU_TWO_PHASE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/torture.h"
#include "base/wait.h"

/* Starts as zeros. */
struct two_phase {
    _Atomic unsigned phase;
    _Atomic unsigned inside[2];
};

/* Returns the ticket for two_phase_leave(). */
static inline unsigned two_phase_enter(struct two_phase *counter)
{
    const unsigned phase = atomic_load_explicit(&counter->phase, memory_order_relaxed);

    WEAK_POINT("two-phase-enter");
    /* Pairs with the load in two_phase_wait_for(): the waiter sees this, or our later seq_cst loads see its stores. */
    atomic_fetch_add_explicit(&counter->inside[phase], 1, memory_order_seq_cst);
    return phase;
}

static inline void two_phase_leave(struct two_phase *counter, unsigned ticket)
{
    /* Pairs with the load in two_phase_wait_for(): what was done inside is over when the wait ends. */
    atomic_fetch_sub_explicit(&counter->inside[ticket], 1, memory_order_release);
}

/* Wait until every thread that entered before this call has left. Returns false if @limit nanoseconds pass first. */
bool two_phase_wait_for(struct two_phase *counter, int64_t limit);

static inline void two_phase_wait(struct two_phase *counter)
{
    two_phase_wait_for(counter, FOREVER);
}

/* Forget the threads of a parent process. */
void two_phase_reset(struct two_phase *counter);

#endif
