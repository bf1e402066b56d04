/*
 * Read sections and grace periods.
 *
 * A pointer loaded with memory_order_seq_cst inside a section stays valid until the section ends, provided that
 * whoever unpublishes it does so with a seq_cst operation and then waits for a grace period.
 */
#ifndef RCU_READ_H
#define RCU_READ_H

#include <stdbool.h>

#include "rcu/two_phase.h"

/* Sections nest. A thread's first one takes a lock in liburcu and may map memory. */
void read_enter(void);
void read_leave(void);
bool read_inside(void);

/*
 * A guest's section takes no lock and allocates nothing, so it may run inside malloc, but it writes a shared line.
 * Writers are guests too: the collector that they wake may preempt them, and liburcu would then sleep for 10 ms.
 */
struct srcu_reader {
    struct two_phase *gate;
    unsigned ticket;
};

struct srcu_reader srcu_read_lock(void);

static inline void srcu_read_unlock(struct srcu_reader guest)
{
    two_phase_leave(guest.gate, guest.ticket);
}

/* Wait for the guests that are inside now. */
void srcu_synchronize(void);

/* Wait for a grace period: for every section of either kind that is open now. */
void read_synchronize(void);

#endif
