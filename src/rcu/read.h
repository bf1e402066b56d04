/*
 * Read sections and grace periods.
 *
 * A pointer loaded with memory_order_seq_cst inside a section stays valid until the section ends, provided that
 * whoever unpublishes it does so with a seq_cst operation and then waits for a grace period.
 */
#ifndef RCU_READ_H
#define RCU_READ_H

#include <stdbool.h>

#include "rcu/gate.h"

/* Sections nest. A thread's first one takes a lock in liburcu and may map memory. */
void read_enter(void);
void read_leave(void);
bool read_inside(void);

/*
 * A guest's section takes no lock and allocates nothing, so it may run inside malloc, but it writes a shared line.
 * Writers are guests too: the collector that they wake may preempt them, and liburcu would then sleep for 10 ms.
 */
struct guest {
    struct gate *gate;
    unsigned ticket;
};

struct guest guest_enter(void);

static inline void guest_leave(struct guest guest)
{
    gate_leave(guest.gate, guest.ticket);
}

/* Wait for the guests that are inside now. */
void guests_wait(void);

/* Wait for a grace period: for every section of either kind that is open now. */
void read_synchronize(void);

#endif
