/*
 * A pool: its shards, and the accounting of its segments.
 *
 * Nothing that can block or call out runs under a lock. So a segment is "in transit" while it is being obtained and
 * pinned, or unpinned and given back. One thread then owns it and it is in no shard, but its bytes count against the
 * pool's limit.
 */
#ifndef POOL_POOL_H
#define POOL_POOL_H

#include "pool/shards.h"

struct pincache_pool {
    uint32_t fork_id; /* of the process that made it */
    struct source source;
    size_t least_segment, most_segment; /* the range of an ordinary segment's size */
    struct shards shards;

    pthread_mutex_t lock;  /* guards the fields below; taken before a shard's lock */
    struct segment *stuck; /* segments that have left their shards, but whose unpin failed */
    size_t bytes;          /* of all segments, including those in transit or stuck */
    size_t peak_needed;    /* the most bytes that were seen in segments with live blocks */
    unsigned transits;     /* how many are under way */
    uint64_t changes;      /* how many have ended by adding a segment or giving one back */
};

/* Allocate a block that fitted in no shard: add a segment for it, and give back empty ones first if need be. */
int pool_grow(struct pincache_pool *pool, struct shape shape, struct placement *placement);

/*
 * Give back the empty segments. Returns how many, or -EIO if an unpin failed and its segment was kept. With @all, give
 * back every segment, even one that has live blocks or fails to unpin.
 */
int pool_shrink(struct pincache_pool *pool, bool all);

#endif
