#include "pool/bins.h"

/* How many blocks a search tries before it skips to the bins in which every block fits. */
enum { TRIES = 8 };

/* Sizes below 2 * BIN_COLUMNS granules have a bin each. From there on, each power of two has BIN_COLUMNS bins. */
static unsigned bin_of(size_t size)
{
    const uint64_t granules = size / GRANULE;
    const unsigned shift = 63 - BIN_COLUMN_BITS - (unsigned)__builtin_clzll(granules | BIN_COLUMNS);

    return shift * BIN_COLUMNS + (unsigned)(granules >> shift);
}

void bins_add(struct bins *bins, struct block *block)
{
    const unsigned bin = bin_of(block->size);

    block->free = true;
    block->bin = (uint16_t)bin;
    block->previous = NULL;
    block->next = bins->first[bin];
    if (block->next)
        block->next->previous = block;
    bins->first[bin] = block;
    bins->columns[bin / BIN_COLUMNS] |= UINT32_C(1) << bin % BIN_COLUMNS;
    bins->rows |= UINT64_C(1) << bin / BIN_COLUMNS;
}

void bins_remove(struct bins *bins, struct block *block)
{
    const unsigned bin = block->bin, row = bin / BIN_COLUMNS;

    block->free = false;
    if (block->next)
        block->next->previous = block->previous;
    *(block->previous ? &block->previous->next : &bins->first[bin]) = block->next;
    if (bins->first[bin])
        return;
    bins->columns[row] &= ~(UINT32_C(1) << bin % BIN_COLUMNS);
    if (!bins->columns[row])
        bins->rows &= ~(UINT64_C(1) << row);
}

/* The first block in @bin or the nearest bin above that has any, or NULL. */
static struct block *first_from(const struct bins *bins, unsigned bin)
{
    unsigned row = bin / BIN_COLUMNS;
    uint32_t columns = bins->columns[row] & UINT32_MAX << bin % BIN_COLUMNS;

    if (!columns) {
        const uint64_t rows = bins->rows & UINT64_MAX << (row + 1);

        if (!rows)
            return NULL;
        row = (unsigned)__builtin_ctzll(rows);
        columns = bins->columns[row];
    }
    return bins->first[row * BIN_COLUMNS + (unsigned)__builtin_ctz(columns)];
}

struct block *bins_find(const struct bins *bins, struct shape shape)
{
    struct block *block = first_from(bins, bin_of(shape.size));

    for (unsigned tries = 0; tries < TRIES; tries++) {
        if (!block || block_fits(block, shape))
            return block;
        block = block->next ? block->next : first_from(bins, block->bin + 1U);
    }
    /* Alignment wastes at most align - GRANULE bytes. Go past the bin of the largest block that could be too small. */
    return first_from(bins, bin_of(shape.size + shape.align - 2 * GRANULE) + 1);
}
