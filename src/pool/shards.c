/*
 * Every atomic here is relaxed. The atomics only choose which shard to lock, and that lock orders all the rest. A
 * shard's bit in `used` is set before any block comes from it, so a thread that has such a block sees the bit. A wrong
 * hint costs only time.
 */
#include "pool/shards.h"

#include <errno.h>

#include "base/wait.h"

/* The lock is held for about 100 ns, so poll for a while. Waking us would cost its holder a system call. */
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

/* Called and returns with the lock held, but drops it around malloc and free. Returns false if memory ran out. */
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

/* Take the lock, and give the table capacity for one more block. False, with the lock still held, if memory ran out. */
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

static _Atomic unsigned threads_seen;
static THREAD_LOCAL unsigned thread_number; /* 0 until the thread's first allocation */

/* The index of this thread's home shard. */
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

/* An iterator over the shards that were ever used, in circular order from @first. */
struct shard_cursor {
    struct shards *shards;
    unsigned first, left; /* bit i of @left is set if shard @first + i is still to come */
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
        pthread_mutex_init(&shards->shard[i].lock, NULL);
}

void shards_destroy(struct shards *shards)
{
    for (size_t i = 0; i < SHARDS; i++) {
        table_destroy(&shards->shard[i].heap.table);
        pthread_mutex_destroy(&shards->shard[i].lock);
    }
}

int shards_place(struct shards *shards, struct shape shape, struct placement *placement)
{
    struct shard_cursor cursor = cursor_from(shards, home());

    for (struct shard *shard; (shard = cursor_next(&cursor));) {
        const bool ready = lock_with_capacity(shard);
        struct block *const block = ready ? heap_find(&shard->heap, shape) : NULL;

        if (block)
            *placement = placement_of(heap_carve(&shard->heap, block, shape));
        unlock(shard);
        if (block)
            return 0;
        if (!ready)
            return -ENOMEM;
    }
    return -ENOENT;
}

int shards_adopt(struct shards *shards, struct segment *segment, struct shape shape, struct placement *placement)
{
    const unsigned index = home();
    struct shard *const shard = &shards->shard[index];

    for (size_t i = 0; i < OWNER_HINTS && i <= (segment->first.size - 1) >> shards->hint_shift; i++)
        atomic_store_explicit(owner_hint(shards, segment->first.addr + (i << shards->hint_shift)), (uint8_t)index,
                              memory_order_relaxed);
    atomic_fetch_or_explicit(&shards->used, 1U << index, memory_order_relaxed);

    const bool ready = lock_with_capacity(shard);
    segment->next = shard->segments;
    shard->segments = segment;
    heap_add(&shard->heap, &segment->first);
    if (ready)
        *placement = placement_of(heap_carve(&shard->heap, &segment->first, shape));
    unlock(shard);
    return ready ? 0 : -ENOMEM;
}

bool shards_resize(struct shards *shards, uintptr_t addr, size_t size, struct placement *placement)
{
    struct shard_cursor cursor = cursor_for(shards, addr);
    struct block *block = NULL;

    for (struct shard *shard; !block && (shard = cursor_next(&cursor));) {
        const bool ready = lock_with_capacity(shard);

        block = table_find(&shard->heap.table, addr);
        if (block && ready)
            heap_resize(&shard->heap, block, size);
        if (block)
            *placement = placement_of(block);
        unlock(shard);
    }
    return block != NULL;
}

bool shards_free(struct shards *shards, uintptr_t addr)
{
    struct shard_cursor cursor = cursor_for(shards, addr);
    bool found = false;

    for (struct shard *shard; !found && (shard = cursor_next(&cursor));) {
        lock(shard);
        found = heap_free(&shard->heap, addr);
        unlock(shard);
    }
    return found;
}

size_t shards_empty_bytes(struct shards *shards)
{
    struct shard_cursor cursor = cursor_from(shards, 0);
    size_t bytes = 0;

    for (struct shard *shard; (shard = cursor_next(&cursor));) {
        lock(shard);
        for (const struct segment *segment = shard->segments; segment; segment = segment->next)
            bytes += heap_is_empty(&segment->first) ? segment->size : 0;
        unlock(shard);
    }
    return bytes;
}

void shards_withdraw(struct shards *shards, bool all, struct segment **leaving)
{
    struct shard_cursor cursor = cursor_from(shards, 0);

    for (struct shard *shard; (shard = cursor_next(&cursor));) {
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
}
