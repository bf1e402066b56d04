#include "pool/table.h"

#include <stdlib.h>

#include "base/compiler.h"

enum { CHUNK_BLOCKS = 255, FIRST_BUCKETS = 256 };

struct chunk {
    _Alignas(CACHE_LINE) struct block blocks[CHUNK_BLOCKS];
    struct chunk *next;
};

static struct block **bucket_of(const struct table *table, uintptr_t addr)
{
    /* Multiply twice. With one multiplication, blocks at certain regular strides crowd into a few buckets. */
    const uint64_t once = addr * GOLDEN_RATIO;

    return &table->buckets[(once ^ once >> 32) * GOLDEN_RATIO >> (__builtin_clzll(table->bucket_count) + 1)];
}

/* The link that points to the block at @addr, or the NULL that ends its bucket. */
static struct block **link_to(const struct table *table, uintptr_t addr)
{
    struct block **link = bucket_of(table, addr);

    while (*link && (*link)->addr != addr)
        link = &(*link)->next;
    return link;
}

void table_insert(struct table *table, struct block *block)
{
    struct block **const bucket = bucket_of(table, block->addr);

    block->next = *bucket;
    *bucket = block;
    table->live++;
}

struct block *table_find(const struct table *table, uintptr_t addr)
{
    return table->live ? *link_to(table, addr) : NULL;
}

struct block *table_remove(struct table *table, uintptr_t addr)
{
    if (!table->live)
        return NULL;
    struct block **const link = link_to(table, addr), *const block = *link;
    if (block) {
        *link = block->next;
        table->live--;
    }
    return block;
}

struct refill table_needs(const struct table *table)
{
    const size_t more = table->bucket_count ? 4 * table->bucket_count : FIRST_BUCKETS;

    return (struct refill){
        .wants_chunk = !table->spares || !table->spares->next,
        .bucket_count = table->live < table->bucket_count ? 0 : more,
    };
}

bool refill_fetch(struct refill *refill)
{
    if (refill->wants_chunk)
        refill->chunk = aligned_alloc(CACHE_LINE, sizeof(struct chunk));
    if (refill->bucket_count)
        refill->buckets = calloc(refill->bucket_count, sizeof(struct block *));
    return (refill->chunk || !refill->wants_chunk) && (refill->buckets || !refill->bucket_count);
}

/* Move the live blocks to the buckets in @refill, and leave the old buckets there to be freed. */
static void rehash(struct table *table, struct refill *refill)
{
    const struct table old = *table;

    table->buckets = refill->buckets;
    table->bucket_count = refill->bucket_count;
    table->live = 0;
    for (size_t i = 0; i < old.bucket_count; i++)
        for (struct block *block = old.buckets[i], *next; block; block = next) {
            next = block->next;
            table_insert(table, block);
        }
    refill->buckets = old.buckets;
}

void table_refill(struct table *table, struct refill *refill)
{
    struct chunk *const chunk = refill->chunk;

    if (chunk) {
        for (size_t i = CHUNK_BLOCKS; i--;)
            table_give_spare(table, &chunk->blocks[i]);
        chunk->next = table->chunks;
        table->chunks = chunk;
        refill->chunk = NULL;
    }
    /* Another thread may have grown the table while the lock was dropped. */
    if (refill->buckets && refill->bucket_count > table->bucket_count)
        rehash(table, refill);
}

void refill_discard(const struct refill *refill)
{
    free(refill->chunk);
    free(refill->buckets);
}

void table_destroy(const struct table *table)
{
    for (struct chunk *chunk = table->chunks, *next; chunk; chunk = next) {
        next = chunk->next;
        free(chunk);
    }
    free(table->buckets);
}
