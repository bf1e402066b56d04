/*
 * Reclaim: unpinning dead regions once nobody leases them.
 *
 *     reclaim_kill ──► inbox ── barrier, scan ──► ready ──► unpin ──► out of the tree ──► grace period ──► free
 *          │             ▲        │   ▲    │                  │
 *          ▼             │        │   │    ▼                  │ it fails
 *        parked ─────────┘        │   waiting ◄───────────────┘
 *          ▲     last release     │   (a hazard pointer has it; clearing one wakes nobody, so a timer scans again)
 *          └──────────────────────┘
 *            it has counted leases
 *
 * - A dead record is in exactly one of those places, or belongs to a thread that is inside `unpinning`.
 * - A killed record cannot be freed until some thread has taken the lock. So a record that is seen live under the lock
 *   is not reused before the unlock.
 * - The lock is never held across a callback, and neither a hit nor an invalidation takes it.
 */
#ifndef CACHE_RECLAIM_H
#define CACHE_RECLAIM_H

#include <pthread.h>

#include "cache/record.h"
#include "cache/waker.h"
#include "rcu/hazard.h"
#include "rcu/two_phase.h"

struct reclaim {
    _Alignas(CACHE_LINE) struct inbox inbox;
    _Atomic uint64_t backlog; /* roughly the bytes in the inbox; see reclaim_help() */
    _Atomic bool helped;      /* a miss has made a pass since the cache's thread last looked */
    struct waker waker;
    struct two_phase unpinning; /* counts the threads that may unpin; close and evict wait for them */
    pthread_mutex_t lock;       /* guards the two queues, the timer, reclaim_scan and the CLOCK queue */
    struct queue ready, waiting;
    _Atomic bool polling;   /* see reclaim_keep_polling() */
    _Atomic uint64_t stuck; /* records whose last unpin failed */
    _Atomic bool queued;    /* whether a pass has work besides the inbox */
    _Atomic bool stopping;  /* the cache is closing, and will unpin what is left itself */
};

/* The next three are safe inside malloc. */

/*
 * Kill @record if its state has one of the flags in @when, and return whether this call killed it. The caller is in a
 * read section, or has a lease or the lock. Afterwards it must call reclaim_announce() or reclaim_pass().
 */
bool reclaim_kill(struct pincache *cache, struct record *record, uint64_t when, enum cause cause);

/* The keeper of a dead record puts it in the inbox, and wakes whoever reclaims. */
void reclaim_hand_over(struct reclaim *reclaim, struct record *record);

static inline void reclaim_announce(struct reclaim *reclaim)
{
    waker_announce(&reclaim->waker);
}

/* Enter `unpinning`, unless the cache is closing. */
bool reclaim_enter(struct reclaim *reclaim, unsigned *ticket);

static inline void reclaim_leave(struct reclaim *reclaim, unsigned ticket)
{
    two_phase_leave(&reclaim->unpinning, ticket);
}

static inline bool reclaim_is_stopping(const struct reclaim *reclaim)
{
    /* Pairs with reclaim_stop(): either it waits for this thread to leave `unpinning`, or we see its flag. */
    return atomic_load_explicit(&reclaim->stopping, memory_order_seq_cst);
}

/* End all reclaim, and wait for the unpins under way. */
void reclaim_stop(struct reclaim *reclaim);

/* Take the lock and scan the hazard pointers. There is no barrier, so the scan may miss a hit that races with it. */
const struct hazard_set *reclaim_lock(struct pincache *cache);

static inline void reclaim_unlock(struct reclaim *reclaim)
{
    pthread_mutex_unlock(&reclaim->lock);
}

/* Call record_park(), and count the record as held if that parks it. Under the lock. */
bool reclaim_park(struct pincache *cache, struct record *record, uint64_t life);

/* Whether any dead record may be in the inbox or in a queue. */
static inline bool reclaim_has_work(const struct reclaim *reclaim)
{
    return !inbox_is_empty(&reclaim->inbox) || atomic_load_explicit(&reclaim->queued, memory_order_seq_cst);
}

/* Whether the timer is to run for an asynchronous request that waits for room. @anew restarts its back-off. */
void reclaim_keep_polling(struct reclaim *reclaim, bool polling, bool anew);

/* Move each dead record to `ready` or `waiting`, or park it. Unpins none. */
void reclaim_triage(struct pincache *cache);

/* Triage, and then try once to unpin each ready record, until @budget are unpinned. Returns how many were. */
unsigned reclaim_pass(struct pincache *cache, unsigned budget);

/* Each miss calls this first. It makes a pass if much has died since the last one, which bounds the dead regions. */
void reclaim_help(struct pincache *cache);

/*
 * The keeper of a dead record that has no lease unpins and frees it at once, or on failure puts it in the inbox. The
 * caller is inside `unpinning`, unless the record was never pinned. Returns 0 or the error of unpin.
 */
int reclaim_now(struct pincache *cache, struct record *record);

/* The same for a record that may have leases, which gives -EBUSY. If unpin returns -EBUSY, this returns -EIO. */
int reclaim_unless_leased(struct pincache *cache, struct record *record);

#endif
