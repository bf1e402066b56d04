#include "pool/heap.h"

#include "base/compiler.h"
#include "pool/checker.h"

/* Cut @block after @size bytes, and return the upper part. Neither is in a bin. */
static struct block *split(struct heap *heap, struct block *block, size_t size)
{
    struct block *const upper = table_take_spare(&heap->table);

    *upper = (struct block){
        .addr = block->addr + size,
        .size = block->size - size,
        .region = block->region,
        .below = block,
        .above = block->above,
        .checked = block->checked,
    };
    if (upper->above)
        upper->above->below = upper;
    block->above = upper;
    block->size = size;
    return upper;
}

/* Extend @block over the one above it. Neither is in a bin. */
static void join(struct heap *heap, struct block *block)
{
    struct block *const upper = block->above;

    block->size += upper->size;
    block->above = upper->above;
    if (block->above)
        block->above->below = block;
    table_give_spare(&heap->table, upper);
}

static size_t free_above(const struct block *block)
{
    return block->above && block->above->free ? block->above->size : 0;
}

static void join_free_above(struct heap *heap, struct block *block)
{
    if (free_above(block)) {
        bins_remove(&heap->bins, block->above);
        join(heap, block);
    }
}

static void forbid_if_checked(const struct block *block)
{
    if (unlikely(block->checked))
        checker_forbid(block->addr, block->size);
}

/* Shrink @block to @size plus any redzone, and free the rest. The block above must not be free. */
static void trim(struct heap *heap, struct block *block, size_t size)
{
    if (unlikely(block->checked))
        size += REDZONE;
    if (block->size > size)
        bins_add(&heap->bins, split(heap, block, size));
}

void heap_add(struct heap *heap, struct block *first)
{
    heap->checked |= first->checked;
    forbid_if_checked(first);
    bins_add(&heap->bins, first);
}

struct block *heap_find(const struct heap *heap, struct shape shape)
{
    struct block *const padded =
        unlikely(heap->checked) ? bins_find(&heap->bins, (struct shape){shape.size + REDZONE, shape.align}) : NULL;

    return padded ? padded : bins_find(&heap->bins, shape);
}

struct block *heap_carve(struct heap *heap, struct block *block, struct shape shape)
{
    const size_t gap = align_up(block->addr, shape.align) - block->addr;

    bins_remove(&heap->bins, block);
    if (gap) {
        block = split(heap, block, gap);
        bins_add(&heap->bins, block->below);
    }
    trim(heap, block, shape.size);
    block->align_shift = (uint8_t)__builtin_ctzll(shape.align);
    table_insert(&heap->table, block);
    return block;
}

void heap_resize(struct heap *heap, struct block *block, size_t size)
{
    if (size > block->size + free_above(block))
        return;
    forbid_if_checked(block);
    join_free_above(heap, block);
    trim(heap, block, size);
}

bool heap_free(struct heap *heap, uintptr_t addr)
{
    struct block *block = table_remove(&heap->table, addr);

    if (!block)
        return false;
    forbid_if_checked(block);
    join_free_above(heap, block);
    if (block->below && block->below->free) {
        block = block->below;
        bins_remove(&heap->bins, block);
        join(heap, block);
    }
    bins_add(&heap->bins, block);
    return true;
}

void heap_withdraw(struct heap *heap, struct block *first)
{
    for (struct block *block = first; block; block = block->above) {
        if (block->checked)
            checker_allow(block->addr, block->size);
        if (block->free)
            bins_remove(&heap->bins, block);
        else
            table_remove(&heap->table, block->addr);
        if (block != first)
            table_give_spare(&heap->table, block);
    }
}
