/*
 * Splitting and coalescing blocks. Nothing here locks, allocates or touches a segment's memory.
 *
 * - A segment's blocks tile it. They are linked only to each other, so blocks of two segments never join.
 * - No two free blocks are neighbours.
 * - In a split or a join, the lower block keeps its struct. So the struct block that is embedded in a struct segment
 *   always describes that segment's first block.
 * - In a checked segment, every call leaves the blocks that it changed inaccessible to the program. The caller then
 *   uses checker_allow() on the bytes that it hands out.
 */
#ifndef POOL_HEAP_H
#define POOL_HEAP_H

#include "pool/bins.h"
#include "pool/table.h"

struct heap {
    struct table table;
    struct bins bins;
    bool checked; /* whether it has ever had a checked segment */
};

/* Add a segment, which is the one free block @first. */
void heap_add(struct heap *heap, struct block *first);

/* A free block that fits, with space for a redzone if possible and needed; or NULL. */
struct block *heap_find(const struct heap *heap, struct shape shape);

/* Cut a live block out of the free @block, which fits @shape. Needs table_has_capacity(). */
struct block *heap_carve(struct heap *heap, struct block *block, struct shape shape);

/* Resize a live block in place, or do nothing if too little is free above it. Needs table_has_capacity(). */
void heap_resize(struct heap *heap, struct block *block, size_t size);

/* Free the live block that starts at @addr, or return false if there is none. */
bool heap_free(struct heap *heap, uintptr_t addr);

/* Whether the segment that begins with @first has no live block. */
static inline bool heap_is_empty(const struct block *first)
{
    return first->free && !first->above;
}

/* Remove the segment that begins with @first, along with any live blocks. All its bytes become accessible again. */
void heap_withdraw(struct heap *heap, struct block *first);

#endif
