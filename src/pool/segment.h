/* One segment's way from its source to the cache and back. All of this calls out, so none of it runs under a lock. */
#ifndef POOL_SEGMENT_H
#define POOL_SEGMENT_H

#include <pincache/pool.h>

#include "pool/block.h"

/* Constant once the pool is made. */
struct source {
    struct pincache *cache;
    struct pincache_pool_config config; /* with access and max_bytes filled in */
    size_t page;
};

struct segment {
    struct block first; /* of its blocks; at the start, all of its whole pages */
    void *addr;         /* as the source gave it */
    size_t size;
    struct pincache_lease *lease;
    bool stuck; /* its lease is gone, but its unpin failed */
    struct segment *next;
};

/* How much a segment needs beyond a block's own pages to be sure of @align, if it starts on a page. */
size_t segment_slack(const struct source *source, size_t align);

/* At least @size bytes, not yet pinned; or NULL. */
struct segment *segment_obtain(const struct source *source, size_t size, size_t align);

int segment_pin(const struct source *source, struct segment *segment);

/* Unpin a list of segments, as far as nobody else leases them. Those that stay stuck can be passed again. */
void segments_unpin(const struct source *source, struct segment *list);

void segment_give_back(const struct source *source, struct segment *segment);

#endif
