/*
 * Ageing: a region that goes unused for max_idle_ms dies.
 *
 * A hit reads no clock. It only sets the record's RECENT flag if that is clear, in the test that it makes for CLOCK
 * anyway. The cache's thread sweeps twice in max_idle_ms: one sweep clears the flag, and the second after that kills a
 * region whose flag is still clear. So a region dies when it has been unused for 1 to 1.5 times max_idle_ms.
 */
#ifndef LIMIT_EXPIRE_H
#define LIMIT_EXPIRE_H

#include <pincache/pincache.h>

/* The clock_now() at which the sweep after one that has just ended is due, or INT64_MAX if regions never expire. */
int64_t expire_next_sweep(const struct pincache *cache);

/* Only the cache's thread sweeps. It takes no lock and calls no backend. */
void expire_sweep(struct pincache *cache);

#endif
