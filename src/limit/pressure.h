/*
 * Making room: one loop serves both "our limit is full" and "the backend is full", and evicts from siblings too.
 *
 * - A request has one deadline. It gives up after a second in which nobody has unpinned, or after four seconds in all.
 *   The time in its own calls of the backend does not count.
 * - It fails at once if what is held leaves it no room (see held.h).
 * - A request that keeps losing the room that it makes joins a queue. The first in the queue has a reservation, which
 *   other requests leave free, so nobody starves. It leaves the queue before it pins.
 * - Inside a callback a request never waits for another thread, which might be waiting for that callback.
 * - An asynchronous request has no deadline and no reservation. Where another would sleep or fail, it returns LATER.
 */
#ifndef LIMIT_PRESSURE_H
#define LIMIT_PRESSURE_H

#include <pthread.h>
#include <sys/queue.h>

#include "base/wait.h"
#include "cache/request.h"

enum shortage {
    SHORT_OF_NOTHING,
    SHORT_OF_QUOTA,   /* the cache's own limits */
    SHORT_OF_BACKEND, /* pin has said that it is full */
    SHORT_OF_MEMLOCK, /* the same, and the siblings' regions count too */
};

/* One request's search for room. */
struct pressure {
    struct pincache *cache;
    const struct request *request;
    struct amount need;
    enum shortage shortage;          /* what its last attempt lacked */
    uint64_t unpins, memlock_unpins; /* as last seen */
    bool was_short;                  /* whether any attempt has lacked room; if not, the rest is not set */

    int64_t start, last_headway; /* by own_clock(), which leaves out `backend_time` */
    int64_t backend_time;        /* spent in the request's own calls of the backend */
    struct wait wait;
    bool overdue;            /* the deadline has passed, and this is the last attempt */
    unsigned losses;         /* failed charges, and rounds in which something was unpinned */
    unsigned refusals;       /* by the backend */
    uint64_t bytes_to_evict; /* a full backend does not say how much it lacks, so each refusal doubles this */
    int64_t lingers_until;   /* until then unpinned memory may still count, so the backend is only polled */
    int64_t next_poll;       /* 0 unless it is polling */

    bool queued;
    _Atomic bool my_turn;
    struct amount reservation;
    TAILQ_ENTRY(pressure) link;
};

/* The queue of the requests that keep losing. */
struct waiters {
    pthread_mutex_t lock;
    TAILQ_HEAD(, pressure) queue;
};

void waiters_init(struct waiters *waiters);

/* Set up @pressure for @request. Most members wait until an attempt lacks room, which keeps an ordinary miss cheap. */
void pressure_begin(struct pressure *pressure, struct pincache *cache, const struct request *request);

/* Begin an attempt, by charging the request's need. If that fails, the shortage is set. */
bool pressure_charge(struct pressure *pressure);

/* The pin has failed with @error after @pin_time, and was uncharged. If the error means "full", set the shortage. */
void pressure_refused(struct pressure *pressure, int error, int64_t pin_time);

enum verdict {
    VERDICT_RETRY,
    VERDICT_REFUSE,
    VERDICT_LATER, /* for an asynchronous request: call pressure_relieve() again in a while */
};

/* Evict and wait until another attempt is worth making, or none is. */
enum verdict pressure_relieve(struct pressure *pressure);

/* Pause for a reason of the caller's own, under the same deadline. Returns false if the request must not. */
bool pressure_pause(struct pressure *pressure);

/* Clear the shortage, and leave the queue. */
void pressure_end(struct pressure *pressure);

/* The bytes under the cache's limit on host memory that nothing is known to hold. */
uint64_t pressure_unheld_bytes(struct pincache *cache);

#endif
