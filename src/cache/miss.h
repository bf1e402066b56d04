/* Going to the backend. miss.c has the protocol. */
#ifndef CACHE_MISS_H
#define CACHE_MISS_H

#include "cache/cache.h"

/* Pin a region for @request. It is cached unless @once is set or the monitor cannot vouch for it. */
int miss(struct pincache *cache, const struct request *request, bool once, struct pincache_lease **lease);

#endif
