/*
 * A pool's shards, which are like the arenas of malloc. A shard is some of the pool's segments, the heap of their
 * blocks, and one lock over both.
 *
 * - A segment stays in one shard until it leaves the pool.
 * - Each thread has a home shard. It allocates there if it can, and the segments that it adds go there. Otherwise it
 *   tries the other shards, so the pool grows only when none has a free block that fits. Busy threads thus come to use
 *   different shards, and seldom share a lock or a cache line.
 * - These calls hold one shard's lock at a time, and drop it around malloc and free.
 */
#ifndef POOL_SHARDS_H
#define POOL_SHARDS_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/compiler.h"
#include "pool/heap.h"
#include "pool/segment.h"

enum { SHARDS = 8, OWNER_HINTS = 4096 };

struct shard {
    _Alignas(2 * CACHE_LINE) pthread_mutex_t lock; /* the CPU fetches cache lines in pairs */
    struct segment *segments;
    struct heap heap;
};

struct shards {
    _Atomic unsigned used; /* a bit for each shard that ever had a segment */
    unsigned hint_shift;
    _Atomic uint8_t owner_hints[OWNER_HINTS]; /* indexed by address >> hint_shift: the shard that probably has it */
    struct shard shard[SHARDS];
};

/* A copy of a live block's fields, for use after the shard's lock is dropped. */
struct placement {
    void *addr;
    size_t size, align;
    const struct pincache_region *region;
    bool checked;
};

/* @shards must be zeroed. */
void shards_init(struct shards *shards, size_t least_segment);
void shards_destroy(struct shards *shards);

/* Allocate a block. Returns 0, -ENOENT if no free block fits, or -ENOMEM. */
int shards_place(struct shards *shards, struct shape shape, struct placement *placement);

/* Add a segment, and allocate a block in it before another thread can. Even on -ENOMEM the segment is added. */
int shards_adopt(struct shards *shards, struct segment *segment, struct shape shape, struct placement *placement);

/* These return false if no live block starts at @addr. A block that cannot be resized in place keeps its size. */
bool shards_resize(struct shards *shards, uintptr_t addr, size_t size, struct placement *placement);
bool shards_free(struct shards *shards, uintptr_t addr);

/* The total size of the segments that have no live block. It visits every segment. */
size_t shards_empty_bytes(struct shards *shards);

/* Move the empty segments, or with @all every segment, to the list at *@leaving. */
void shards_withdraw(struct shards *shards, bool all, struct segment **leaving);

#endif
