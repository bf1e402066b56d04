/*
 * A pool's shards, which are like the arenas of malloc, and which of them a call goes to.
 *
 * Each thread has a home shard. It allocates there if it can, and the segments that it adds go there. Otherwise it
 * allocates from the other shards, so the pool grows only when none has a free block that fits. Threads that keep
 * allocating thus drift apart, and seldom share a lock or a record.
 */
#ifndef POOL_SHARDS_H
#define POOL_SHARDS_H

#include <stdatomic.h>

#include "pool/shard.h"

enum { SHARDS = 8, OWNER_HINTS = 4096 };

struct shards {
    _Atomic unsigned used; /* a bit for each shard that ever had a segment */
    unsigned hint_shift;
    _Atomic uint8_t owner_hints[OWNER_HINTS]; /* by address: the shard to ask first */
    struct shard shard[SHARDS];
};

/* On zeroed memory. */
void shards_init(struct shards *shards, size_t least_segment);
void shards_destroy(struct shards *shards);

/* As their namesakes in shard.h. */
int shards_place(struct shards *shards, struct shape shape, struct placement *placement);
int shards_adopt(struct shards *shards, struct segment *segment, struct shape shape, struct placement *placement);
bool shards_resize(struct shards *shards, uintptr_t addr, size_t size, struct placement *placement);
bool shards_free(struct shards *shards, uintptr_t addr);
size_t shards_empty_bytes(struct shards *shards);
void shards_withdraw(struct shards *shards, bool all, struct segment **leaving);

#endif
