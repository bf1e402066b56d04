/*
 * A pool: its shards, and the account of its segments.
 *
 * Nothing that can block or call out runs under a lock. A segment is therefore in transit while it is being obtained
 * and pinned, or unpinned and given back: one thread owns it, it is on no list, and its bytes count against the limit.
 */
#ifndef POOL_POOL_H
#define POOL_POOL_H

#include "pool/shards.h"

struct pincache_pool {
    uint32_t fork_id; /* of the process that made it */
    struct source source;
    size_t least_segment, most_segment; /* the range of an ordinary segment's size */
    struct shards shards;

    pthread_mutex_t lock;  /* over all that follows; taken before a shard's */
    struct segment *stuck; /* in no shard, as their unpin failed */
    size_t bytes;          /* of all segments */
    size_t peak_needed;    /* the most bytes that were seen in segments with live blocks */
    unsigned transits;     /* going on now */
    uint64_t changes;      /* transits that added a segment or gave one back */
};

/* Place a block that fitted in no shard: in a new segment, after giving back empty ones if need be. */
int pool_grow(struct pincache_pool *pool, struct shape shape, struct placement *placement);

/* Give back the empty segments, or @all of them whatever happens. Returns how many, or -EIO if one is stuck. */
int pool_shrink(struct pincache_pool *pool, bool all);

#endif
