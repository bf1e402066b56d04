/* Choosing idle regions to go. evict.c says how. */
#ifndef CACHE_EVICT_H
#define CACHE_EVICT_H

#include "cache/cache.h"

/* Kill idle regions that come to @wanted, or all if they do not. Returns whether any. Follow it with a pass. */
bool evict_idle(struct pincache *cache, struct amount wanted);

/*
 * What spares a new region from eviction. A large cache that has never evicted may never do so, and there the locked
 * write of a first hit would halve the speed of a pass over all its regions.
 */
static inline uint64_t evict_reprieves(const struct pincache *cache)
{
    const bool roomy = count_of(&cache->room.regions) > 4096 && !count_of(&cache->counts.evictions);

    return RECORD_FRESH | (roomy ? RECORD_REFERENCED : 0);
}

#endif
