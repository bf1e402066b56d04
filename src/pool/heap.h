/*
 * Splitting and coalescing blocks. Nothing here locks, allocates or touches a segment.
 *
 * A segment's blocks tile it, and are linked to each other alone, so they never join across segments. No two free
 * blocks are neighbours. A split or a join keeps the lower record, so a segment's first record is its own for life.
 *
 * In a checked segment, every call leaves the blocks that it changed forbidden. The caller allows what it hands out.
 */
#ifndef POOL_HEAP_H
#define POOL_HEAP_H

#include "pool/bins.h"
#include "pool/table.h"

struct heap {
    struct table table;
    struct bins bins;
    bool checked; /* it has had a checked segment */
};

/* Add a segment, which is the one free block @first. */
void heap_add(struct heap *heap, struct block *first);

/* A free block that fits, or NULL. */
struct block *heap_find(const struct heap *heap, struct shape shape);

/* Make a live block out of the free @block, which fits. The table must have capacity. */
struct block *heap_carve(struct heap *heap, struct block *block, struct shape shape);

/* Resize a live block in place, if enough is free above it. The table must have capacity. */
void heap_resize(struct heap *heap, struct block *block, size_t size);

/* False if no live block starts at @addr. */
bool heap_free(struct heap *heap, uintptr_t addr);

/* Whether the segment that begins with @first has no live block. */
static inline bool heap_is_empty(const struct block *first)
{
    return first->free && !first->above;
}

/* Forget the segment that begins with @first, and any live blocks in it. All of it is allowed again. */
void heap_withdraw(struct heap *heap, struct block *first);

#endif
