/*
 * Reclaim: unpinning dead regions once nobody leases them.
 *
 *     reclaim_kill ──► inbox ── barrier, scan ──► ready ──► unpin ──► out of the tree ──► grace period ──► free
 *          │             ▲        │   ▲    │                  │
 *          ▼             │        │   │    ▼                  │ it fails
 *        parked ─────────┘        │   waiting ◄───────────────┘
 *          ▲     last release     │   (a hazard pointer has it, and clearing one tells nobody, so a timer tries again)
 *          └──────────────────────┘
 *            it has counted leases
 *
 * - A dead record is in exactly one of those places, or with a thread that is inside `unpinning`.
 * - A dead record moves on only under the lock. So one that is seen live under it is not reused before the unlock.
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
    _Atomic uint64_t backlog; /* roughly what has entered the inbox since it was emptied; see reclaim_help() */
    _Atomic bool helped;      /* a miss has made a pass since the cache's thread last looked */
    struct waker waker;
    struct two_phase unpinning; /* the threads that may unpin, or that close must wait for on other grounds */
    pthread_mutex_t lock;       /* over the two queues, the waker's timer, the cache's scan, and the CLOCK hand */
    struct queue ready, waiting;
    _Atomic bool polling;   /* see reclaim_keep_polling() */
    _Atomic uint64_t stuck; /* records whose last unpin failed */
    _Atomic bool queued;    /* whether a pass has anything to do but empty the inbox */
    _Atomic bool stopping;  /* the cache is closing, and will unpin what is left itself */
};

/* The next three are safe inside malloc. */

/*
 * Kill @record if it has one of the flags in @when, and return whether this call did. The caller is in a read section,
 * or has a lease or the lock. It goes on to reclaim_announce() or reclaim_pass().
 */
bool reclaim_kill(struct pincache *cache, struct record *record, uint64_t when, enum cause cause);

/* Hand over a dead record, as its keeper, and announce it. */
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
    /* Pairs with reclaim_stop(): it waits for a thread that has entered `unpinning`, or that thread sees this. */
    return atomic_load_explicit(&reclaim->stopping, memory_order_seq_cst);
}

/* End all reclaim, and wait for the unpins under way. */
void reclaim_stop(struct reclaim *reclaim);

/* Take the lock and scan the hazard pointers. With no barrier, a hit may be missing that no call has told us of. */
const struct hazard_set *reclaim_lock(struct pincache *cache);

static inline void reclaim_unlock(struct reclaim *reclaim)
{
    pthread_mutex_unlock(&reclaim->lock);
}

/* record_park(), with the record then counted as held. Under the lock. */
bool reclaim_park(struct pincache *cache, struct record *record, uint64_t life);

/* Whether any dead record may be in the inbox or in a queue. */
static inline bool reclaim_has_work(const struct reclaim *reclaim)
{
    return !inbox_is_empty(&reclaim->inbox) || atomic_load_explicit(&reclaim->queued, memory_order_seq_cst);
}

/* Keep the timer running, or stop doing so, for a request that waits for room. If @anew, its back-off restarts. */
void reclaim_keep_polling(struct reclaim *reclaim, bool polling, bool anew);

/* Sort the dead into their queues, and unpin none. */
void reclaim_sort(struct pincache *cache);

/* Sort the dead, and try once to unpin each that has no lease, until @budget are unpinned. Returns how many were. */
unsigned reclaim_pass(struct pincache *cache, unsigned budget);

/* A miss calls this first. If many regions or bytes have died since the last pass, it makes one, which bounds them. */
void reclaim_help(struct pincache *cache);

/*
 * The keeper of a dead record unpins and frees it at once; inside `unpinning`, unless it was never pinned. For the
 * first call it can have no lease, and the second finds that out. If they fail, the record goes to the inbox.
 *
 * Return: 0, or the error of unpin. The second call keeps -EBUSY for a record that has a lease.
 */
int reclaim_now(struct pincache *cache, struct record *record);
int reclaim_unless_leased(struct pincache *cache, struct record *record);

#endif
