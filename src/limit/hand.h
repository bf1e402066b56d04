/*
 * Eviction by CLOCK, kept as a second-chance queue. An LRU list would make every hit write a shared line.
 *
 * - Every record that is live and not parked is in the queue, or is about to be added by the thread that made it so.
 * - Nothing but the hand takes a record out. It drops those that are dead, free or parked when it meets them, and a
 *   record that has been reused meanwhile keeps its place. So each costs the hand one visit.
 * - The hand parks the records that it finds with counted leases. Only those in hazard pointers stay in its way, and a
 *   thread has few of those.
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

/* Call it after making @record live and not parked, under a lease or in a read section. Takes no lock. */
static inline void hand_add(struct hand *hand, struct record *record)
{
    /* Both pair with drop() in hand.c: we see that the hand has dropped the record, or it sees our change of state. */
    if (!atomic_load_explicit(&record->in_hand, memory_order_seq_cst) &&
        !atomic_exchange_explicit(&record->in_hand, true, memory_order_seq_cst))
        inbox_push(&hand->newcomers, &record->hand);
}

/* Under the reclaim lock, and before the scan: a region that is newer than the scan would pass for idle. */
static inline void hand_admit_newcomers(struct hand *hand)
{
    if (!inbox_is_empty(&hand->newcomers))
        queue_append(&hand->queue, inbox_take(&hand->newcomers));
}

/*
 * Kill idle regions of the memory that is @wanted until they come to that much, or all if they do not. Returns whether
 * it killed or parked any. Under the reclaim lock, whose scan is @hazards. A pass of reclaim must follow.
 */
bool hand_evict(struct pincache *cache, const struct hazard_set *hazards, struct amount wanted);

/* Whether a free record is out of the queue, so that its slab may give its page back. */
bool hand_is_done_with(const void *record);

#endif
