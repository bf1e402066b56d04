/*
 * A pool: a heap and its segments under one lock.
 *
 * Nothing that can block or call out runs under the lock. A segment is therefore in transit while it is being obtained
 * and pinned, or unpinned and given back: one thread owns it, it is on no list, and its bytes count against the limit.
 */
#ifndef POOL_POOL_H
#define POOL_POOL_H

#include <pthread.h>

#include "pool/heap.h"
#include "pool/segment.h"

struct pincache_pool {
    struct source source;
    size_t least_segment, most_segment; /* the range of an ordinary segment's size */

    pthread_mutex_t lock; /* over all that follows */
    struct heap heap;
    struct segment *segments; /* those in the heap */
    struct segment *stuck;    /* out of the heap, and perhaps still pinned */
    size_t bytes;             /* of all segments */
    unsigned transits;        /* going on now */
    uint64_t changes;         /* transits that added a segment or made room for one */
};

static inline void pool_lock(struct pincache_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
}

static inline void pool_unlock(struct pincache_pool *pool)
{
    pthread_mutex_unlock(&pool->lock);
}

/* What the caller gets. */
struct placement {
    void *addr;
    const struct pincache_region *region;
};

static inline struct placement placement_of(const struct block *block)
{
    return (struct placement){(void *)block->addr, block->region};
}

/* place.c. The first returns with the lock held, whether or not it could stock the ledger. */
bool pool_lock_stocked(struct pincache_pool *pool);
int pool_place(struct pincache_pool *pool, struct shape shape, struct placement *placement);

/* transit.c */

/* Add a segment and place a block in it, before another thread can. */
int pool_grow(struct pincache_pool *pool, struct shape shape, struct placement *placement);

/* Give back the empty segments, or @all of them whatever happens. Returns how many, or -EIO. */
int pool_shrink(struct pincache_pool *pool, bool all);

/* Wait for other threads' transits. Returns whether there was any, or the pool has changed since @changes. */
bool pool_await_change(struct pincache_pool *pool, uint64_t changes, int64_t deadline);

#endif
