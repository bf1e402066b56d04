/*
 * Splitting and joining blocks. Nothing here locks, allocates or touches a segment.
 *
 * A segment's blocks tile it, and are linked to each other alone, so they never join across segments. No two free
 * blocks are neighbours. A split or a join keeps the lower record, so a segment's first record is its own for life.
 */
#ifndef POOL_HEAP_H
#define POOL_HEAP_H

#include "pool/bins.h"
#include "pool/ledger.h"

struct heap {
    struct ledger ledger;
    struct bins bins;
};

/* Make a live block out of the free @block, which fits. The ledger must be stocked. */
struct block *heap_carve(struct heap *heap, struct block *block, struct shape shape);

/* Resize a live block in place, if there is room. The ledger must be stocked. */
void heap_resize(struct heap *heap, struct block *block, size_t size);

/* False if no live block starts at @addr. */
bool heap_free(struct heap *heap, uintptr_t addr);

/* Whether the segment that begins with @first has no live block. */
static inline bool heap_is_empty(const struct block *first)
{
    return first->free && !first->above;
}

/* Forget the segment that begins with @first, and any live blocks in it. */
void heap_withdraw(struct heap *heap, struct block *first);

#endif
