/*
 * Hints: a hash table from a page to the records that were last found there.
 *
 * A hint promises nothing but that it points at a record, so racing writers may lose or mix entries, and a reader needs
 * no read section. A table stays mapped until the cache closes. The child of a fork finds it empty, which keeps the
 * check for an inherited cache off the hit path.
 */
#ifndef CACHE_HINTS_H
#define CACHE_HINTS_H

#include "cache/record.h"
#include "tree/draft.h"

enum { HINT_WAYS = 7, HINT_PAGE_BITS = 12 };

struct hint_bucket {
    _Atomic uint64_t marks; /* byte i is some hash bits of the key of way i */
    _Atomic(struct record *) way[HINT_WAYS];
};

struct hints {
    /* The buckets' address, plus how far right to shift a hash to index them: one word, so that the two agree. */
    _Atomic uintptr_t table;
    _Atomic bool growing;
    struct hint_bucket *mapped[64]; /* every table so far, by its shift */
};

static inline uint64_t hint_hash(uintptr_t addr, uint64_t tag)
{
    const uint64_t odd = UINT64_C(0x9e3779b97f4a7c15);
    /* One multiplication clusters some strides, powers of two among them. Two leave no pattern. */
    const uint64_t once = ((addr >> HINT_PAGE_BITS) + tag * odd) * odd;

    return (once ^ once >> 32) * odd;
}

static inline uint64_t hint_mark(uint64_t hash)
{
    return (uint32_t)hash >> 24;
}

static inline struct hint_bucket *hint_bucket_in(uintptr_t table, uint64_t hash)
{
    return (struct hint_bucket *)(table & ~(uintptr_t)63) + (hash >> (table & 63));
}

static inline struct hint_bucket *hints_bucket(const struct hints *hints, uint64_t hash)
{
    /* Pairs with the store in hints.c that publishes a table. */
    return hint_bucket_in(atomic_load_explicit(&hints->table, memory_order_acquire), hash);
}

/* The top bit of byte i is set if way i may be for @hash. */
static inline uint64_t hint_matches(const struct hint_bucket *bucket, uint64_t hash)
{
    const uint64_t ones = UINT64_C(0x0001010101010101);
    const uint64_t difference = atomic_load_explicit(&bucket->marks, memory_order_relaxed) ^ hint_mark(hash) * ones;

    return (difference - ones) & ~difference & ones << 7;
}

/* The record in the first of @matches, which is not 0. May be NULL. */
static inline struct record *hint_first(const struct hint_bucket *bucket, uint64_t matches)
{
    /* Pairs with the store in hints.c: the record's memory is mapped. */
    return atomic_load_explicit(&bucket->way[(unsigned)__builtin_ctzll(matches) / 8], memory_order_acquire);
}

/* @hints must be zeroed. Returns 0 or -ENOMEM. */
int hints_init(struct hints *hints);
void hints_destroy(struct hints *hints);

/* Hint a leased record at its first page, and grow the table from @tree if @regions crowd it. */
void hints_add(struct hints *hints, struct record *record, const struct tree *tree, size_t regions);

/* The tree gave this leased record for @addr, and no hint did. @turn is any number that counts up. */
void hints_repair(struct hints *hints, struct record *record, uintptr_t addr, uint64_t turn);

/* Make room by dropping the hint at a dead record's first page. Others, if any, are pushed out in time. */
void hints_remove(struct hints *hints, const struct record *record);

#endif
