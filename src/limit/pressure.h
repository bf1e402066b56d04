/*
 * Making room: one loop serves both "our limit is full" and "the backend is full", siblings included.
 *
 * - A request has one deadline. It gives up after a second of waiting with no unpin by anybody, or after four in all.
 *   The time in its own calls of the backend does not count.
 * - It fails at once if what is held leaves it no room (see held.h).
 * - A request that keeps losing the room that it makes joins a queue. The first in that queue has a reservation, which
 *   others leave free, so nobody starves. It leaves the queue before it pins.
 * - Inside a callback a request never waits for another thread, as it may be what it would wait for.
 * - An asynchronous request has no deadline and no reservation. Where another would sleep or fail, it returns.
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

/* One request's struggle for room. */
struct pressure {
    struct pincache *cache;
    const struct request *request;
    struct amount need;
    enum shortage shortage;          /* what its last attempt lacked */
    uint64_t unpins, memlock_unpins; /* as last seen */
    bool struggling;                 /* whether the rest is set */

    int64_t start, last_headway; /* on the clock that stands still during its own calls of the backend */
    int64_t excused;             /* the time in those calls */
    struct wait wait;
    bool overdue;
    unsigned losses, refusals;
    uint64_t bytes_to_evict; /* a full backend does not say how much it lacks, so each refusal doubles this */
    int64_t lingers_until;   /* until then, what was unpinned may still be charged, and the backend is only polled */
    int64_t next_poll;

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

/* Costs next to nothing until an attempt fails. */
void pressure_begin(struct pressure *pressure, struct pincache *cache, const struct request *request);

/* Begin an attempt, by charging the request's need. If that fails, the shortage is set. */
bool pressure_charge(struct pressure *pressure);

/* The pin failed with @error after @pin_time, and its charge is back. If that means "full", set the shortage. */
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

/* End a struggle whose shortage is still set. */
void pressure_end(struct pressure *pressure);

/* The bytes under the cache's limit on host memory that nothing is known to hold. */
uint64_t pressure_unheld_bytes(struct pincache *cache);

#endif
