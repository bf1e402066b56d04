/*
 * The cache's thread. It reclaims under PINCACHE_RECLAIM_THREAD, and expires old regions in either mode. Under manual
 * reclaim it never calls the backend, and it also signals the descriptor for the monitor's thread, which cannot.
 */
#ifndef CACHE_THREAD_H
#define CACHE_THREAD_H

#include <pincache/pincache.h>

/* Start it, unless it runs. Under the reclaim lock once the cache is open. Returns 0 or a negative errno. */
int thread_start(struct pincache *cache);

/* Wait for it to end. Call it after reclaim_stop(). */
void thread_stop(struct pincache *cache);

#endif
