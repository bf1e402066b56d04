/*
 * RCU read sections on liburcu, and a grace period that waits both for them and for the SRCU sections of srcu.h.
 *
 * A pointer that a reader loads with memory_order_seq_cst stays valid until its section ends, provided that the writer
 * unpublishes it with a seq_cst operation and calls read_synchronize() before freeing it.
 *
 * Searches use these sections, because they write no shared memory. Writers use SRCU sections instead. A writer wakes
 * the collector (deferred.h), which often preempts the writer inside its section; liburcu would then find that section
 * open, and sleep for 10 ms.
 */
#ifndef RCU_READ_H
#define RCU_READ_H

#include <stdbool.h>

#include "rcu/srcu.h"

/* Sections nest. A thread's first section registers it with liburcu, which takes a lock and may map memory. */
void read_enter(void);
void read_leave(void);

/* Whether this thread is between read_enter() and read_leave(). SRCU sections do not count. */
bool read_inside(void);

/* Wait for a grace period: for every section of either kind that is open now. */
void read_synchronize(void);

#endif
