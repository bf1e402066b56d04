/*
 * Reclaim: unpinning dead regions once nobody leases them.
 *
 * A dead record is in exactly one place: the inbox, the ready queue, the waiting queue, or the hands of a thread that
 * is inside the `unpinning` gate. It leaves the inbox through slots_barrier(), so every later scan is conclusive.
 * Release tells nobody, so records that were leased, or failed to unpin, wait for the next pass or the timer.
 */
#ifndef CACHE_RECLAIM_H
#define CACHE_RECLAIM_H

#include <pthread.h>

#include "cache/record.h"
#include "cache/waker.h"
#include "rcu/two_phase.h"

struct queue {
    struct record *first, *last;
    size_t length;
};

struct reclaim {
    _Alignas(CACHE_LINE) _Atomic(struct record *) inbox;
    _Atomic unsigned arrivals; /* since the inbox was last emptied; roughly */
    _Atomic bool helped;       /* a miss has made a pass since the thread last looked */
    struct waker waker;
    struct two_phase unpinning;
    struct two_phase visitors; /* siblings that are evicting from this cache */
    pthread_mutex_t lock;      /* guards the queues and the timer; never held across a callback, nor taken by a hit */
    struct queue ready, waiting;
    _Atomic bool queued;   /* whether either queue had records at the end of the last pass */
    _Atomic bool stopping; /* the cache is closing, and will unpin what is left itself */
    pthread_t thread;
};

/* Opens the descriptors and, under PINCACHE_RECLAIM_THREAD, starts the thread. Returns 0 or a negative errno. */
int reclaim_start(struct pincache *cache);

/* End all reclaim, waiting for unpins under way. The descriptors stay open, as callbacks may still invalidate. */
void reclaim_stop(struct pincache *cache);

/* Take charge of a dead record. Safe inside malloc. Follow it with reclaim_announce(), or with a pass. */
void reclaim_enqueue(struct pincache *cache, struct record *record);
void reclaim_announce(struct pincache *cache);

/* Free a record that is not leased or queued. If it is pinned, be inside the `unpinning` gate. Queues it on failure. */
void reclaim_now(struct pincache *cache, struct record *record);

/* Regions of about @bytes are about to die. Large ones bring reclaim_help() on sooner than their number would. */
void reclaim_expect(struct pincache *cache, uint64_t bytes);

/* A miss calls this first: if many records have died since the last pass, it makes one, which bounds the backlog. */
void reclaim_help(struct pincache *cache);

/* Enter one of the gates, unless the cache is closing. */
bool reclaim_enter(struct pincache *cache, struct two_phase *gate, unsigned *ticket);

/* Whether any dead record may be waiting; and unpin all that are idle, returning how many. */
bool reclaim_has_work(const struct pincache *cache);
unsigned reclaim_pass(struct pincache *cache);

#endif
