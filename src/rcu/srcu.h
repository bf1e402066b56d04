/*
 * SRCU-style readers: read sections that keep no state for each thread.
 *
 * - A section takes no lock and allocates nothing, so it may run inside malloc, in a signal handler, or in the child of
 *   a fork. Its price is two atomic operations on a shared two-phase counter.
 * - A pointer that a reader loads with memory_order_seq_cst stays valid until its section ends, provided that whoever
 *   unpublishes it does so with a seq_cst operation and then calls srcu_synchronize().
 * - Sections may nest or overlap, and may end on another thread.
 * - There is one domain for the process. The child of a fork starts with no readers.
 */
#ifndef RCU_SRCU_H
#define RCU_SRCU_H

#include "rcu/two_phase.h"

struct srcu_reader {
    struct two_phase *counter;
    unsigned ticket;
};

struct srcu_reader srcu_read_lock(void);

static inline void srcu_read_unlock(struct srcu_reader reader)
{
    two_phase_leave(reader.counter, reader.ticket);
}

/* Wait for the sections that are open now. Later ones cannot prolong the wait for ever. Not inside a section. */
void srcu_synchronize(void);

#endif
