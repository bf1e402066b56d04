/* Finding a place for a block: in a free one, else in a new segment, else in whatever room can be made. */
#include <errno.h>

#include "common/clock.h"
#include "common/compiler.h"
#include "pool/pool.h"

/* Other threads may keep taking the room that is made, so a request that finds none must stop by count. */
enum { ROUNDS = 16 };

static NOINLINE bool restock(struct pincache_pool *pool)
{
    struct supplies supplies = ledger_lacks(&pool->heap.ledger);

    pool_unlock(pool);
    const bool fetched = supplies_fetch(&supplies);
    pool_lock(pool);
    ledger_stock(&pool->heap.ledger, &supplies);
    pool_unlock(pool);
    supplies_discard(&supplies);
    pool_lock(pool);
    return fetched;
}

bool pool_lock_stocked(struct pincache_pool *pool)
{
    pool_lock(pool);
    while (unlikely(!ledger_stocked(&pool->heap.ledger)))
        if (!restock(pool))
            return false;
    return true;
}

/* Returns 0, -ENOMEM, or -ENOENT if no free block fits as of *@changes. */
static int reuse(struct pincache_pool *pool, struct shape shape, struct placement *placement, uint64_t *changes)
{
    const bool stocked = pool_lock_stocked(pool);
    struct block *const block = stocked ? bins_find(&pool->heap.bins, shape) : NULL;

    if (block)
        *placement = placement_of(heap_carve(&pool->heap, block, shape));
    else
        *changes = pool->changes;
    pool_unlock(pool);
    return block ? 0 : stocked ? -ENOENT : -ENOMEM;
}

static NOINLINE int place_slowly(struct pincache_pool *pool, struct shape shape, struct placement *placement,
                                 uint64_t changes)
{
    const int64_t deadline = clock_now() + SECOND;

    for (unsigned round = 1;; round++) {
        const int error = pool_grow(pool, shape, placement);

        if (error != -ENOMEM && error != -EAGAIN)
            return error;
        const bool hope = pool_shrink(pool, false) > 0 || pool_await_change(pool, changes, deadline);
        if (!reuse(pool, shape, placement, &changes))
            return 0;
        if (!hope || round == ROUNDS)
            return error;
    }
}

int pool_place(struct pincache_pool *pool, struct shape shape, struct placement *placement)
{
    uint64_t changes = 0;
    const int error = reuse(pool, shape, placement, &changes);

    return likely(error != -ENOENT) ? error : place_slowly(pool, shape, placement, changes);
}
