/*
 * Eviction by CLOCK, kept as a second-chance FIFO queue. An LRU list would make every hit write a shared cache line.
 *
 * - Every record that is live and not parked is in the queue, or is about to be added by the thread that made it so.
 * - Only the hand takes records out. It drops the dead, free and parked ones as it meets them, so each costs one visit.
 *   A record that has been reused before the hand gets there simply keeps its place.
 * - The hand parks each record that it finds with counted leases. Only records in hazard pointers stay in the queue
 *   while they are leased, and a thread has few of those.
 */
#ifndef LIMIT_HAND_H
#define LIMIT_HAND_H

#include "cache/record.h"
#include "rcu/hazard.h"

/* Starts as zeros. */
struct hand {
    _Alignas(CACHE_LINE) struct inbox newcomers;
    struct queue queue; /* under the reclaim lock */
};

/* Queue @record, which the caller has just made live and not parked. Under a lease or in a read section; lock-free. */
static inline void hand_add(struct hand *hand, struct record *record)
{
    /* Both pair with drop() in hand.c: we see that the hand has dropped the record, or it sees our change of state. */
    if (!atomic_load_explicit(&record->in_hand, memory_order_seq_cst) &&
        !atomic_exchange_explicit(&record->in_hand, true, memory_order_seq_cst))
        inbox_push(&hand->newcomers, &record->hand);
}

/* Under the reclaim lock, and before the scan: a region that is newer than the scan would look idle, and be evicted. */
static inline void hand_admit_newcomers(struct hand *hand)
{
    if (!inbox_is_empty(&hand->newcomers))
        queue_append(&hand->queue, inbox_take(&hand->newcomers));
}

/*
 * Kill idle regions until they add up to @wanted, or none is left. Returns whether it killed or parked any. The caller
 * holds the reclaim lock, passes the scan from reclaim_lock(), and makes a pass of reclaim afterwards.
 */
bool hand_evict(struct pincache *cache, const struct hazard_set *hazards, struct amount wanted);

/* Whether a free record is out of the queue, so that its slab may give its page back. */
bool hand_is_done_with(const void *record);

#endif
