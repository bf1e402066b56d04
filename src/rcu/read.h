/*
 * RCU read sections, on liburcu, and the grace period that covers both them and the SRCU readers of srcu.h.
 *
 * A pointer loaded with memory_order_seq_cst inside a section stays valid until the section ends, provided that
 * whoever unpublishes it does so with a seq_cst operation and then waits for a grace period.
 *
 * These sections write nothing that is shared, so searches use them. Writers use SRCU sections: the collector that a
 * writer wakes often preempts it, and liburcu sleeps for 10 ms when it meets a reader.
 */
#ifndef RCU_READ_H
#define RCU_READ_H

#include <stdbool.h>

#include "rcu/srcu.h"

/* Sections nest. A thread's first one takes a lock in liburcu and may map memory. */
void read_enter(void);
void read_leave(void);
bool read_inside(void);

/* Wait for a grace period: for every section of either kind that is open now. */
void read_synchronize(void);

#endif
