/*
 * Asynchronous misses.
 *
 *     async_submit ──► submitted ──► queue ──► miss_run ──► finished ──► pincache_progress ──► done
 *
 * - One thread at a time, the server, runs the misses in order. It is a thread of ours, or the caller of
 *   pincache_progress() if the backend has PINCACHE_BACKEND_OWN_THREADS. A request that lacks room blocks the queue.
 * - A request that waits holds no charge and no reservation, so it never makes a synchronous one wait or fail.
 * - Submitting and delivering take no lock, and never wait for the server.
 */
#ifndef CACHE_ASYNC_H
#define CACHE_ASYNC_H

#include <pthread.h>

#include "cache/request.h"

typedef void async_done(void *context, int error, struct pincache_lease *lease);

/* Starts as zeros. */
struct async {
    _Alignas(CACHE_LINE) _Atomic size_t outstanding; /* requests whose `done` has not returned yet */
    struct inbox submitted, finished;
    struct queue queue;     /* private to the server */
    _Atomic bool serving;   /* a call of pincache_progress() is the server */
    _Atomic uint32_t futex; /* on which our thread sleeps; for os_notify() */
    _Atomic bool stopping;
    _Atomic bool has_thread; /* set under the reclaim lock */
    pthread_t thread;
};

static inline bool async_is_busy(const struct async *async)
{
    /* Pairs with deliver() in async.c, whose last access to the cache is to lower this count. */
    return atomic_load_explicit(&async->outstanding, memory_order_acquire) != 0;
}

/* Queue a valid request. Returns -EINPROGRESS, or a negative errno if @done will not run. */
int async_submit(struct pincache *cache, const struct request *request, async_done *done, void *context);

/* Whether async_progress() has something to do now. */
bool async_needs_progress(const struct pincache *cache);

/* Serve the queue if no thread of ours does, and call `done` for each request that has finished. */
void async_progress(struct pincache *cache);

/* Whether this thread is inside a `done` of @cache. */
bool async_is_delivering(const struct pincache *cache);

/* End our thread, and complete each request that is left with -ECANCELED. Later ones get -ESHUTDOWN. */
void async_stop(struct pincache *cache);

#endif
