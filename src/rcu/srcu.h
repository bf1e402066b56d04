/*
 * SRCU-style readers: read sections that keep no per-thread state, and count themselves in a shared counter instead.
 *
 * - A section takes no lock and allocates nothing, so it may run inside malloc, in a signal handler, or in the child of
 *   a fork. It costs two atomic read-modify-writes.
 * - A pointer that a reader loads with memory_order_seq_cst stays valid until its section ends, provided that the
 *   writer unpublishes it with a seq_cst operation and calls srcu_synchronize() before freeing it.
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

/* Wait for all sections that are open now; later ones cannot starve the wait. Must not be called inside a section. */
void srcu_synchronize(void);

#endif
