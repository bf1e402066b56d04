/*
 * A shard: some of a pool's segments, their heap, and the lock over both. Each call takes that lock.
 *
 * A segment stays in one shard for life. The lock is dropped around malloc and free, and nothing else here calls out.
 */
#ifndef POOL_SHARD_H
#define POOL_SHARD_H

#include <pthread.h>

#include "base/compiler.h"
#include "pool/heap.h"
#include "pool/segment.h"

struct shard {
    _Alignas(2 * CACHE_LINE) pthread_mutex_t lock; /* lines are fetched in pairs */
    struct segment *segments;
    struct heap heap;
};

/* A live block, as it was under the lock. */
struct placement {
    void *addr;
    size_t size, align;
    const struct pincache_region *region;
    bool checked;
};

/* On zeroed memory. */
void shard_init(struct shard *shard);
void shard_destroy(struct shard *shard);

/* Returns 0, -ENOENT if no free block fits, or -ENOMEM. */
int shard_place(struct shard *shard, struct shape shape, struct placement *placement);

/* Add a segment, and place a block in it before another thread can. Even on -ENOMEM the segment is added. */
int shard_adopt(struct shard *shard, struct segment *segment, struct shape shape, struct placement *placement);

/* These return false if no live block starts at @addr. A block keeps its size if it cannot change in place. */
bool shard_resize(struct shard *shard, uintptr_t addr, size_t size, struct placement *placement);
bool shard_free(struct shard *shard, uintptr_t addr);

/* The size of the segments that have no live block. Takes time in proportion to all segments. */
size_t shard_empty_bytes(struct shard *shard);

/* Move the empty segments, or @all, to the list at *@leaving. */
void shard_withdraw(struct shard *shard, bool all, struct segment **leaving);

#endif
