/* A block is a stretch of a segment, either free or live (allocated). Its struct block lies outside the segment. */
#ifndef POOL_BLOCK_H
#define POOL_BLOCK_H

#include <pincache/pincache.h>
#include <stdbool.h>

/* Every block's address and size is a multiple of this. */
#define GRANULE ((size_t)16)

/* No size or alignment is greater, so that sums of a few cannot overflow. */
#define BLOCK_MAX (SIZE_MAX / 8)

struct block {
    uintptr_t addr;
    size_t size;
    const struct pincache_region *region;
    struct block *below, *above; /* its neighbours in the segment, or NULL at the ends */
    struct block *next;          /* in its bin if free, in its hash bucket if live, else among the spares */
    struct block *previous;      /* in its bin */
    uint16_t bin;                /* if free */
    uint8_t align_shift;         /* if live */
    bool free;
    bool checked; /* ASan or valgrind checks accesses to its segment: see checker.h */
};

/* The size and alignment of a request. Both are multiples of GRANULE. */
struct shape {
    size_t size, align;
};

static inline size_t align_up(size_t value, size_t power_of_two)
{
    return (value + power_of_two - 1) & ~(power_of_two - 1);
}

static inline bool block_fits(const struct block *block, struct shape shape)
{
    return align_up(block->addr, shape.align) - block->addr + shape.size <= block->size;
}

#endif
