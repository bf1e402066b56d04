/*
 * TLSF (two-level segregated fit): free blocks, in bins by size.
 *
 * The first level is a row for each power of two, and the second divides a row into equal columns. Bitmaps say which
 * bins hold anything, so every operation takes constant time. All zeros is empty.
 */
#ifndef POOL_BINS_H
#define POOL_BINS_H

#include "pool/block.h"

enum { BIN_COLUMN_BITS = 5, BIN_COLUMNS = 1 << BIN_COLUMN_BITS, BIN_ROWS = 56, BINS = BIN_ROWS * BIN_COLUMNS };

struct bins {
    uint64_t rows;
    uint32_t columns[BIN_ROWS];
    struct block *first[BINS];
};

void bins_add(struct bins *bins, struct block *block);
void bins_remove(struct bins *bins, struct block *block);

/*
 * One of the smallest free blocks that fit @shape, or NULL. It may miss a block that fits with less to spare than the
 * alignment plus the width of a bin.
 */
struct block *bins_find(const struct bins *bins, struct shape shape);

#endif
