/* <pincache/pool.h>: the settings, and the checks on each call. */
#include "pool/pool.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/backend.h"
#include "base/fork.h"
#include "base/sized.h"
#include "pool/checker.h"

#define LEAST_SEGMENT ((size_t)2 << 20)
#define MOST_SEGMENT ((size_t)64 << 20)

/* A default segment is at most 1/LIMIT_SHARE of the cache's limit, which the cache's other users need too. */
enum { LIMIT_SHARE = 4 };

static int read_config(struct pincache_pool_config *ours, const struct pincache_pool_config *theirs, size_t limit)
{
    const int error = theirs ? sized_read(ours, sizeof(*ours), theirs) : 0;

    if (error)
        return error;
    if (ours->access & ~RIGHTS || !ours->segment_alloc != !ours->segment_free || ours->segment_size > BLOCK_MAX)
        return -EINVAL;
    if (!ours->access)
        ours->access = PINCACHE_LOCAL_WRITE;
    if (!ours->max_bytes || ours->max_bytes > limit)
        ours->max_bytes = limit;
    return 0;
}

static size_t segment_size(const struct source *source, size_t by_default, size_t limit)
{
    if (source->config.segment_size)
        return align_up(source->config.segment_size, source->page);
    while (by_default > source->page && by_default > limit / LIMIT_SHARE)
        by_default /= 2;
    return by_default;
}

int pincache_pool_create(struct pincache *cache, const struct pincache_pool_config *config, struct pincache_pool **pool)
{
    struct source source = {.cache = cache, .page = (size_t)sysconf(_SC_PAGESIZE)};
    struct pincache_stats stats = {.struct_size = sizeof(stats)};
    int error = pool ? pincache_get_stats(cache, &stats) : -EINVAL;

    if (!error)
        error = read_config(&source.config, config, MIN(stats.max_bytes, BLOCK_MAX));
    if (error)
        return error;

    struct pincache_pool *const made = aligned_alloc(_Alignof(struct pincache_pool), sizeof(*made));
    if (!made)
        return -ENOMEM;
    memset(made, 0, sizeof(*made));
    made->fork_id = fork_id();
    made->source = source;
    made->least_segment = segment_size(&source, LEAST_SEGMENT, stats.max_bytes);
    made->most_segment = segment_size(&source, MOST_SEGMENT, stats.max_bytes);
    shards_init(&made->shards, made->least_segment);
    pthread_mutex_init(&made->lock, NULL);
    *pool = made;
    return 0;
}

/* Call this before taking any lock: in the child of a fork, a thread that no longer exists may hold it. */
static int check(const struct pincache_pool *pool)
{
    if (!pool)
        return -EINVAL;
    return pool->fork_id == fork_id() ? 0 : -ECHILD;
}

/*
 * The size of the block for a request. One that is larger than the least segment is rounded up to whole pages, so that
 * no small block can take the rest of its segment and keep that pinned. A size that can never fit is not rounded, as
 * that could overflow.
 */
static size_t block_size(const struct pincache_pool *pool, size_t size)
{
    return size > BLOCK_MAX ? size : align_up(size, size > pool->least_segment ? pool->source.page : GRANULE);
}

static int place(struct pincache_pool *pool, size_t size, size_t align, struct placement *placement)
{
    const struct shape shape = {block_size(pool, size), MAX(align, GRANULE)};

    if (size > pool->source.config.max_bytes || align > BLOCK_MAX)
        return -ENOMEM;
    const int error = shards_place(&pool->shards, shape, placement);
    return likely(error != -ENOENT) ? error : pool_grow(pool, shape, placement);
}

static void allow_if_checked(const struct placement *placement, size_t size)
{
    if (unlikely(placement->checked))
        checker_allow((uintptr_t)placement->addr, size);
}

/* Hand a block of @size bytes to the caller. */
static int deliver(const struct placement *placement, size_t size, void **addr, const struct pincache_region **region)
{
    allow_if_checked(placement, size);
    *addr = placement->addr;
    if (region)
        *region = placement->region;
    return 0;
}

int pincache_pool_alloc(struct pincache_pool *pool, size_t size, size_t align, void **addr,
                        const struct pincache_region **region)
{
    struct placement placement;
    int error = !size || align & (align - 1) || !addr ? -EINVAL : check(pool);

    if (!error)
        error = place(pool, size, align, &placement);
    return error ? error : deliver(&placement, size, addr, region);
}

int pincache_pool_realloc(struct pincache_pool *pool, void **addr, size_t size, const struct pincache_region **region)
{
    if (!size || !addr || !*addr)
        return pincache_pool_alloc(pool, size, 0, addr, region);

    struct placement old, moved;
    int error = check(pool);
    if (error)
        return error;
    if (!shards_resize(&pool->shards, (uintptr_t)*addr, block_size(pool, size), &old))
        return -EINVAL;
    if (old.size >= size)
        return deliver(&old, size, addr, region);

    error = place(pool, size, old.align, &moved);
    if (error)
        return error;
    /* We do not record the size that was asked for, so copy the whole old block. The checker must allow its padding. */
    allow_if_checked(&old, old.size);
    allow_if_checked(&moved, size);
    memcpy(moved.addr, old.addr, old.size);
    shards_free(&pool->shards, (uintptr_t)old.addr);
    return deliver(&moved, size, addr, region);
}

int pincache_pool_free(struct pincache_pool *pool, void *addr)
{
    const int error = check(pool);

    if (error || !addr)
        return error;
    return shards_free(&pool->shards, (uintptr_t)addr) ? 0 : -EINVAL;
}

int pincache_pool_compact(struct pincache_pool *pool)
{
    const int error = check(pool);

    return error ? error : pool_shrink(pool, false);
}

void pincache_pool_destroy(struct pincache_pool *pool)
{
    if (check(pool))
        return;
    /* Repeat, since a callback may allocate again. */
    while (pool_shrink(pool, true))
        continue;
    shards_destroy(&pool->shards);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}
