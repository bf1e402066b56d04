/*
 * The hash table that finds a live block by its address, and the free list of block records.
 *
 * The table is used under a lock, so it never allocates. Its owner asks what it needs, fetches that with the lock
 * dropped, and refills it. All zeros is empty.
 */
#ifndef POOL_TABLE_H
#define POOL_TABLE_H

#include "pool/block.h"

struct table {
    struct block **buckets;
    size_t bucket_count; /* a power of two */
    size_t live;
    struct block *spares;
    struct chunk *chunks; /* all records, spare or not */
};

/* Memory on its way to a table, or what the table did not keep. */
struct refill {
    bool wants_chunk;
    size_t bucket_count; /* 0 if there are enough */
    struct chunk *chunk;
    struct block **buckets;
};

/* Whether there is enough for one allocation: two spare records, and a load factor under 1. */
static inline bool table_has_capacity(const struct table *table)
{
    return table->spares && table->spares->next && table->live < table->bucket_count;
}

struct refill table_needs(const struct table *table);
void table_refill(struct table *table, struct refill *refill);

/* These three call malloc or free. A refill must be discarded even if fetching fails. */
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

/* The live block that starts at @addr, or NULL. The second takes it out of the table. */
struct block *table_find(const struct table *table, uintptr_t addr);
struct block *table_remove(struct table *table, uintptr_t addr);

#endif
