/*
 * The cache's background thread. It expires old regions, and under PINCACHE_RECLAIM_THREAD it reclaims. Under manual
 * reclaim it never calls the backend, but signals pincache_fd() on behalf of the monitor's thread (see waker.h).
 */
#ifndef CACHE_THREAD_H
#define CACHE_THREAD_H

#include <pincache/pincache.h>

/* Start the thread unless it runs. Once the cache is open, hold the reclaim lock. Returns 0 or a negative errno. */
int thread_start(struct pincache *cache);

/* Wait for the thread to end. Call it after reclaim_stop(). */
void thread_stop(struct pincache *cache);

#endif
