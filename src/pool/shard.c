#include "pool/shard.h"

#include <ck_pr.h>
#include <errno.h>

#include "base/clock.h"

#define FIRST_PAUSE (MICROSECOND / 4)
#define LAST_PAUSE (16 * MICROSECOND)

/*
 * The lock is held for about a hundred nanoseconds. Sleeping at once would cost the holder a system call, and trying
 * again at once would move the heap's cache lines from core to core at each call.
 */
static NOINLINE void lock_contended(struct shard *shard)
{
    for (int64_t pause = FIRST_PAUSE; pause <= LAST_PAUSE; pause *= 2) {
        for (const int64_t end = clock_now() + pause; clock_now() < end;)
            ck_pr_stall();
        if (pthread_mutex_trylock(&shard->lock) == 0)
            return;
    }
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

static NOINLINE bool restock(struct shard *shard)
{
    struct supplies supplies = ledger_lacks(&shard->heap.ledger);

    unlock(shard);
    const bool fetched = supplies_fetch(&supplies);
    lock(shard);
    ledger_stock(&shard->heap.ledger, &supplies);
    unlock(shard);
    supplies_discard(&supplies);
    lock(shard);
    return fetched;
}

/* Returns with the lock held, whether or not it could stock the ledger. */
static bool lock_stocked(struct shard *shard)
{
    lock(shard);
    while (unlikely(!ledger_stocked(&shard->heap.ledger)))
        if (!restock(shard))
            return false;
    return true;
}

static struct placement placement_of(const struct block *block)
{
    return (struct placement){(void *)block->addr, block->size, (size_t)1 << block->align_shift, block->region};
}

void shard_init(struct shard *shard)
{
    pthread_mutex_init(&shard->lock, NULL);
}

void shard_destroy(struct shard *shard)
{
    ledger_destroy(&shard->heap.ledger);
    pthread_mutex_destroy(&shard->lock);
}

int shard_place(struct shard *shard, struct shape shape, struct placement *placement)
{
    const bool stocked = lock_stocked(shard);
    struct block *const block = stocked ? bins_find(&shard->heap.bins, shape) : NULL;

    if (block)
        *placement = placement_of(heap_carve(&shard->heap, block, shape));
    unlock(shard);
    return block ? 0 : stocked ? -ENOENT : -ENOMEM;
}

int shard_adopt(struct shard *shard, struct segment *segment, struct shape shape, struct placement *placement)
{
    const bool stocked = lock_stocked(shard);

    segment->next = shard->segments;
    shard->segments = segment;
    bins_add(&shard->heap.bins, &segment->first);
    if (stocked)
        *placement = placement_of(heap_carve(&shard->heap, &segment->first, shape));
    unlock(shard);
    return stocked ? 0 : -ENOMEM;
}

bool shard_resize(struct shard *shard, uintptr_t addr, size_t size, struct placement *placement)
{
    const bool stocked = lock_stocked(shard);
    struct block *const block = ledger_find(&shard->heap.ledger, addr);

    if (block && stocked)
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
