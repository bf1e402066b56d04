/*
 * A two-phase counter, as in SRCU: it counts the threads inside some code, so that a waiter can wait for those that
 * entered before it began to wait.
 *
 * - There are two counts. A thread that enters adds itself to the one that `phase` selects.
 * - A thread may read `phase`, stall, and add itself after the phase has flipped. So an earlier thread may be in either
 *   count, and a waiter must see each count at zero once, though not both at the same time.
 * - A waiter flips the phase when the other count is zero. New threads then use that count and the old one drains, so a
 *   stream of new threads cannot hold a waiter up for ever.
 * - Nobody takes a lock. Leaving is a thread's last access to the counter, so the waiter may then free it.
 *
 * stress/model/two_phase.pml is a model of this protocol.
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
    /*
     * Pairs with the load in two_phase_wait_for(). Either the waiter sees this thread and waits for it, or this
     * thread's later seq_cst loads see what the waiter stored before it began to wait.
     */
    atomic_fetch_add_explicit(&counter->inside[phase], 1, memory_order_seq_cst);
    return phase;
}

static inline void two_phase_leave(struct two_phase *counter, unsigned ticket)
{
    /* Pairs with the load in two_phase_wait_for(): all that this thread did inside happens before the wait ends. */
    atomic_fetch_sub_explicit(&counter->inside[ticket], 1, memory_order_release);
}

/* Wait until every thread that entered before this call has left. Returns false if @limit nanoseconds pass first. */
bool two_phase_wait_for(struct two_phase *counter, int64_t limit);

static inline void two_phase_wait(struct two_phase *counter)
{
    two_phase_wait_for(counter, FOREVER);
}

/* In the child of a fork: zero the counts, as the parent's threads will never leave. */
void two_phase_reset(struct two_phase *counter);

#endif
