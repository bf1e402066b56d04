/*
 * The life of a segment: obtain, pin, unpin, give back. These steps call mmap, the cache or the program's callbacks, so
 * none may run under a lock.
 */
#ifndef POOL_SEGMENT_H
#define POOL_SEGMENT_H

#include <pincache/pool.h>

#include "pool/block.h"

/* Where a pool's segments come from, and the cache that pins them. Constant once the pool is made. */
struct source {
    struct pincache *cache;
    struct pincache_pool_config config; /* with access and max_bytes filled in */
    size_t page;
};

struct segment {
    struct block first; /* its lowest block, which in a new segment spans all the whole pages */
    void *addr;         /* this and `size` are as segment_alloc or mmap gave them */
    size_t size;
    struct pincache_lease *lease;
    bool stuck; /* its lease has ended, but the unpin failed */
    struct segment *next;
};

/* How many extra bytes to ask for, so that a segment that starts on a page can align a block to @align. */
size_t segment_slack(const struct source *source, size_t align);

/* A new segment of at least @size bytes, not yet pinned; or NULL. */
struct segment *segment_obtain(const struct source *source, size_t size, size_t align);

/* Lease a new region for the segment's whole pages. Returns 0 or the error of pincache_acquire(). */
int segment_pin(const struct source *source, struct segment *segment);

/*
 * Unpin a list of segments, and set `stuck` in those whose unpin failed; pass them again to retry. A segment that a
 * caller also leases is not stuck, and is unpinned when that lease ends.
 */
void segments_unpin(const struct source *source, struct segment *list);

/* Return the memory to its source, and free @segment. */
void segment_give_back(const struct source *source, struct segment *segment);

#endif
