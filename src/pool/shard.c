#include "pool/shard.h"

#include <errno.h>

#include "base/wait.h"

/* The lock is held for about a hundred nanoseconds, and sleeping on it at once would cost its holder a system call. */
static NOINLINE void lock_contended(struct shard *shard)
{
    for (struct wait wait = wait_for(32 * MICROSECOND); wait_pause(&wait);)
        if (pthread_mutex_trylock(&shard->lock) == 0)
            return;
    pthread_mutex_lock(&shard->lock);
}

static void lock(struct shard *shard)
{
    if (unlikely(pthread_mutex_trylock(&shard->lock) != 0))
        lock_contended(shard);
}

static void unlock(struct shard *shard)
{
    pthread_mutex_unlock(&shard->lock);
}

static NOINLINE bool grow_table(struct shard *shard)
{
    struct refill refill = table_needs(&shard->heap.table);

    unlock(shard);
    const bool fetched = refill_fetch(&refill);
    lock(shard);
    table_refill(&shard->heap.table, &refill);
    unlock(shard);
    refill_discard(&refill);
    lock(shard);
    return fetched;
}

/* Returns with the lock held, whether or not it could give the table capacity for one more block. */
static bool lock_with_capacity(struct shard *shard)
{
    lock(shard);
    while (unlikely(!table_has_capacity(&shard->heap.table)))
        if (!grow_table(shard))
            return false;
    return true;
}

static struct placement placement_of(const struct block *block)
{
    return (struct placement){(void *)block->addr, block->size, (size_t)1 << block->align_shift, block->region,
                              block->checked};
}

void shard_init(struct shard *shard)
{
    pthread_mutex_init(&shard->lock, NULL);
}

void shard_destroy(struct shard *shard)
{
    table_destroy(&shard->heap.table);
    pthread_mutex_destroy(&shard->lock);
}

int shard_place(struct shard *shard, struct shape shape, struct placement *placement)
{
    const bool ready = lock_with_capacity(shard);
    struct block *const block = ready ? heap_find(&shard->heap, shape) : NULL;

    if (block)
        *placement = placement_of(heap_carve(&shard->heap, block, shape));
    unlock(shard);
    return block ? 0 : ready ? -ENOENT : -ENOMEM;
}

int shard_adopt(struct shard *shard, struct segment *segment, struct shape shape, struct placement *placement)
{
    const bool ready = lock_with_capacity(shard);

    segment->next = shard->segments;
    shard->segments = segment;
    heap_add(&shard->heap, &segment->first);
    if (ready)
        *placement = placement_of(heap_carve(&shard->heap, &segment->first, shape));
    unlock(shard);
    return ready ? 0 : -ENOMEM;
}

bool shard_resize(struct shard *shard, uintptr_t addr, size_t size, struct placement *placement)
{
    const bool ready = lock_with_capacity(shard);
    struct block *const block = table_find(&shard->heap.table, addr);

    if (block && ready)
        heap_resize(&shard->heap, block, size);
    if (block)
        *placement = placement_of(block);
    unlock(shard);
    return block != NULL;
}

bool shard_free(struct shard *shard, uintptr_t addr)
{
    lock(shard);
    const bool found = heap_free(&shard->heap, addr);
    unlock(shard);
    return found;
}

size_t shard_empty_bytes(struct shard *shard)
{
    size_t bytes = 0;

    lock(shard);
    for (const struct segment *segment = shard->segments; segment; segment = segment->next)
        bytes += heap_is_empty(&segment->first) ? segment->size : 0;
    unlock(shard);
    return bytes;
}

void shard_withdraw(struct shard *shard, bool all, struct segment **leaving)
{
    lock(shard);
    for (struct segment **link = &shard->segments, *segment; (segment = *link);) {
        if (!all && !heap_is_empty(&segment->first)) {
            link = &segment->next;
            continue;
        }
        heap_withdraw(&shard->heap, &segment->first);
        *link = segment->next;
        segment->next = *leaving;
        *leaving = segment;
    }
    unlock(shard);
}
