/*
 * Every atomic here is relaxed, as the shards' locks order all that they lead to. A shard's bit is set before any block
 * comes out of it, so whoever has a block sees the bit. A wrong hint costs only time.
 */
#include "pool/shards.h"

#include <errno.h>

static _Atomic unsigned threads_seen;
static THREAD_LOCAL unsigned thread_number; /* 0 until its first allocation */

static unsigned home(void)
{
    if (unlikely(!thread_number))
        thread_number = atomic_fetch_add_explicit(&threads_seen, 1, memory_order_relaxed) + 1;
    return thread_number % SHARDS;
}

static _Atomic uint8_t *owner_hint(struct shards *shards, uintptr_t addr)
{
    return &shards->owner_hints[(addr >> shards->hint_shift) % OWNER_HINTS];
}

/* Visits each shard that was ever used, in circular order from @first. */
struct shard_cursor {
    struct shards *shards;
    unsigned first, left; /* bit 0 of @left stands for @first */
};

static struct shard_cursor cursor_from(struct shards *shards, unsigned first)
{
    const unsigned used = atomic_load_explicit(&shards->used, memory_order_relaxed);

    return (struct shard_cursor){shards, first, (used | used << SHARDS) >> first & ((1U << SHARDS) - 1)};
}

static struct shard_cursor cursor_for(struct shards *shards, uintptr_t addr)
{
    return cursor_from(shards, atomic_load_explicit(owner_hint(shards, addr), memory_order_relaxed));
}

static struct shard *cursor_next(struct shard_cursor *cursor)
{
    if (!cursor->left)
        return NULL;
    const unsigned step = (unsigned)__builtin_ctz(cursor->left);
    cursor->left &= cursor->left - 1;
    return &cursor->shards->shard[(cursor->first + step) % SHARDS];
}

void shards_init(struct shards *shards, size_t least_segment)
{
    shards->hint_shift = 63 - (unsigned)__builtin_clzll(least_segment);
    for (size_t i = 0; i < SHARDS; i++)
        shard_init(&shards->shard[i]);
}

void shards_destroy(struct shards *shards)
{
    for (size_t i = 0; i < SHARDS; i++)
        shard_destroy(&shards->shard[i]);
}

int shards_place(struct shards *shards, struct shape shape, struct placement *placement)
{
    struct shard_cursor cursor = cursor_from(shards, home());
    int error = -ENOENT;

    for (struct shard *shard; error == -ENOENT && (shard = cursor_next(&cursor));)
        error = shard_place(shard, shape, placement);
    return error;
}

int shards_adopt(struct shards *shards, struct segment *segment, struct shape shape, struct placement *placement)
{
    const unsigned index = home();

    for (size_t i = 0; i < OWNER_HINTS && i <= (segment->first.size - 1) >> shards->hint_shift; i++)
        atomic_store_explicit(owner_hint(shards, segment->first.addr + (i << shards->hint_shift)), (uint8_t)index,
                              memory_order_relaxed);
    atomic_fetch_or_explicit(&shards->used, 1U << index, memory_order_relaxed);
    return shard_adopt(&shards->shard[index], segment, shape, placement);
}

bool shards_resize(struct shards *shards, uintptr_t addr, size_t size, struct placement *placement)
{
    struct shard_cursor cursor = cursor_for(shards, addr);

    for (struct shard *shard; (shard = cursor_next(&cursor));)
        if (shard_resize(shard, addr, size, placement))
            return true;
    return false;
}

bool shards_free(struct shards *shards, uintptr_t addr)
{
    struct shard_cursor cursor = cursor_for(shards, addr);

    for (struct shard *shard; (shard = cursor_next(&cursor));)
        if (shard_free(shard, addr))
            return true;
    return false;
}

size_t shards_empty_bytes(struct shards *shards)
{
    struct shard_cursor cursor = cursor_from(shards, 0);
    size_t bytes = 0;

    for (struct shard *shard; (shard = cursor_next(&cursor));)
        bytes += shard_empty_bytes(shard);
    return bytes;
}

void shards_withdraw(struct shards *shards, bool all, struct segment **leaving)
{
    struct shard_cursor cursor = cursor_from(shards, 0);

    for (struct shard *shard; (shard = cursor_next(&cursor));)
        shard_withdraw(shard, all, leaving);
}
