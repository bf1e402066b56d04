/*
 * The hash table that finds a live block by its address, and the free list of spare struct blocks.
 *
 * The table is used under a lock, so it never allocates. To grow it, its owner calls table_needs() under the lock,
 * refill_fetch() without it, table_refill() under it, and refill_discard() without it. All zeros is an empty table.
 */
#ifndef POOL_TABLE_H
#define POOL_TABLE_H

#include "pool/block.h"

struct table {
    struct block **buckets;
    size_t bucket_count; /* a power of two */
    size_t live;
    struct block *spares;
    struct chunk *chunks; /* the memory of the struct blocks, spare or not */
};

/* What a table needs, then the memory that was allocated for that, and in the end what is left over to free. */
struct refill {
    bool wants_chunk;
    size_t bucket_count; /* 0 if there are enough */
    struct chunk *chunk;
    struct block **buckets;
};

/* Whether one more allocation can be made. It may split a block twice, and the load factor must not pass 1. */
static inline bool table_has_capacity(const struct table *table)
{
    return table->spares && table->spares->next && table->live < table->bucket_count;
}

struct refill table_needs(const struct table *table);
void table_refill(struct table *table, struct refill *refill);

/* These three call malloc or free. Discard a refill even if refill_fetch() returned false. */
bool refill_fetch(struct refill *refill);
void refill_discard(const struct refill *refill);
void table_destroy(const struct table *table);

static inline struct block *table_take_spare(struct table *table)
{
    struct block *const block = table->spares;

    table->spares = block->next;
    return block;
}

static inline void table_give_spare(struct table *table, struct block *block)
{
    block->next = table->spares;
    table->spares = block;
}

void table_insert(struct table *table, struct block *block);

/* The live block that starts at @addr, or NULL. table_remove() also takes it out of the table. */
struct block *table_find(const struct table *table, uintptr_t addr);
struct block *table_remove(struct table *table, uintptr_t addr);

#endif
