/*
 * A gate counts the threads inside some code, so that another can wait for those that were there before it.
 *
 * A waiter must see each of the two counts at zero once. New arrivals join the current phase, and the phase flips only
 * when the other count is zero, so a stream of arrivals cannot keep a waiter out. Nobody takes a lock, and leaving is
 * the last access to the gate: the waiter may free it.
 */
#ifndef RCU_TWO_PHASE_H
#define RCU_TWO_PHASE_H

#include <stdatomic.h>
#include <stdint.h>

#include "base/torture.h"

struct two_phase {
    _Atomic unsigned phase;
    _Atomic unsigned inside[2];
};

/* Returns the ticket for two_phase_leave(). */
static inline unsigned two_phase_enter(struct two_phase *gate)
{
    const unsigned phase = atomic_load_explicit(&gate->phase, memory_order_relaxed);

    WEAK_POINT("gate-enter");
    /* Pairs with the load in two_phase_wait(): it sees this, or our later seq_cst loads see all that came before it. */
    atomic_fetch_add_explicit(&gate->inside[phase], 1, memory_order_seq_cst);
    return phase;
}

static inline void two_phase_leave(struct two_phase *gate, unsigned ticket)
{
    /* Pairs with the load in two_phase_wait(): what was done inside is over when the wait ends. */
    atomic_fetch_sub_explicit(&gate->inside[ticket], 1, memory_order_release);
}

/* Wait until every thread that entered before this call has left, or until clock_now() passes @deadline. */
void two_phase_wait_until(struct two_phase *gate, int64_t deadline);

static inline void two_phase_wait(struct two_phase *gate)
{
    two_phase_wait_until(gate, INT64_MAX);
}

/* Forget the threads of a parent process. */
void two_phase_reset(struct two_phase *gate);

#endif
