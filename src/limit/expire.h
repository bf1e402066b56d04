/*
 * Ageing: a region that goes unused for max_idle_ms dies.
 *
 * A hit reads no clock. It only sets the record's RECENT flag if that is clear, in the test that it makes for CLOCK
 * anyway. The cache's thread sweeps twice in each max_idle_ms. A sweep clears the flag, and if it is still clear two
 * sweeps later, the region dies. By then it has been unused for 1 to 1.5 times max_idle_ms.
 */
#ifndef LIMIT_EXPIRE_H
#define LIMIT_EXPIRE_H

#include <pincache/pincache.h>

/* When the next sweep is due, counting from now; or FOREVER if regions never expire. */
int64_t expire_next_sweep(const struct pincache *cache);

/* Only the cache's thread sweeps. It takes no lock and calls no backend. */
void expire_sweep(struct pincache *cache);

#endif
