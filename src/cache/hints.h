/*
 * Hints: a set-associative hash table from addresses to the records that were last found there.
 *
 * The key is an aligned piece of the address space, of a power of two of pages. Each piece size is a size class, and
 * class 0 is one page. Every region is hinted at its first page. A region of two pages or more is also hinted at the
 * two or three pieces of its own class that it touches, so that any offset in it is found without the tree.
 *
 * A hint promises only that it points at some record. So racing writers may lose or mix entries, and a reader needs no
 * read section. A table stays mapped until the cache closes. The child of a fork finds the table empty and so takes the
 * slow path, which keeps the check for an inherited cache off the fast one.
 */
#ifndef CACHE_HINTS_H
#define CACHE_HINTS_H

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "cache/record.h"
#include "tree/draft.h"

enum { HINT_WAYS = 7 };

#define HINT_PAGE ((uintptr_t)4096)

struct hint_bucket {
    _Atomic(struct record *) way[HINT_WAYS];
    _Atomic uint64_t fingerprints; /* byte i is the fingerprint of the key in way i */
};

/* Each new table is larger than the last and is published before its mask, so a reader's pair is always in bounds. */
struct hint_table {
    struct hint_bucket *buckets;
    size_t mask; /* selects a bucket's offset in bytes */
};

struct hints {
    _Atomic(struct hint_bucket *) buckets;
    _Atomic size_t mask;
    struct hint_table mapped[64]; /* every table so far */
    unsigned tables;
    _Alignas(CACHE_LINE) _Atomic size_t long_regions; /* regions above class 0, which have more hints each */
    _Atomic bool resizing;
};

/* The class of pieces of 2^@order pages: the mask of a page's offset in its piece, plus @order to salt the hash. */
static inline uintptr_t hint_class(unsigned order)
{
    return ((HINT_PAGE << order) - HINT_PAGE) | order;
}

/* The size class of the largest piece that is no longer than the region. */
static inline uintptr_t hint_class_of(const struct record *record)
{
    return hint_class((unsigned)(63 - __builtin_clzll(record->region.length / HINT_PAGE | 1)));
}

/* Several regions may share a large piece, but rarely a first page. So in the first page, class 0 is the better key. */
static inline bool hint_in_first_page(const struct record *record, uintptr_t addr)
{
    return (addr ^ (uintptr_t)record->region.addr) < HINT_PAGE;
}

static inline uint64_t hint_hash(uintptr_t addr, uintptr_t size_class, uint64_t tag)
{
    const uint64_t piece = (addr | (HINT_PAGE - 1)) & ~size_class;
    const __uint128_t product = (__uint128_t)(piece + tag * GOLDEN_RATIO) * GOLDEN_RATIO;

    /* Either half alone clusters some strides, powers of two among them. */
    return (uint64_t)(product >> 64) ^ (uint64_t)product >> 32;
}

static inline uint64_t hint_fingerprint(uint64_t hash)
{
    return (uint8_t)hash;
}

static inline struct hint_bucket *hint_bucket_in(struct hint_table table, uint64_t hash)
{
    return (struct hint_bucket *)((char *)table.buckets + (hash >> 2 & table.mask));
}

static inline struct hint_table hints_table(const struct hints *hints)
{
    /* Both pair with publish_table() in hints.c. */
    const size_t mask = atomic_load_explicit(&hints->mask, memory_order_acquire);

    return (struct hint_table){atomic_load_explicit(&hints->buckets, memory_order_acquire), mask};
}

static inline struct hint_bucket *hints_bucket(const struct hints *hints, uint64_t hash)
{
    return hint_bucket_in(hints_table(hints), hash);
}

/* hint_matches() is a bit mask of the ways whose fingerprint may be that of @hash, with HINT_MATCH_BITS bits a way. */
#ifdef __SSE2__
#define HINT_MATCH_BITS 1

static inline uint64_t hint_matches(const struct hint_bucket *bucket, uint64_t hash)
{
    const __m128i fingerprints =
        _mm_cvtsi64_si128((long long)atomic_load_explicit(&bucket->fingerprints, memory_order_relaxed));
    const __m128i low = _mm_cvtsi32_si128((int)hash);
    /* Broadcast the hash's low byte, which is its fingerprint. */
    const __m128i wanted = _mm_shufflelo_epi16(_mm_unpacklo_epi8(low, low), 0);

    return (unsigned)_mm_movemask_epi8(_mm_cmpeq_epi8(fingerprints, wanted)) & ((1U << HINT_WAYS) - 1);
}
#else
#define HINT_MATCH_BITS 8

static inline uint64_t hint_matches(const struct hint_bucket *bucket, uint64_t hash)
{
    const uint64_t ones = UINT64_C(0x0001010101010101);
    const uint64_t difference =
        atomic_load_explicit(&bucket->fingerprints, memory_order_relaxed) ^ hint_fingerprint(hash) * ones;

    return (difference - ones) & ~difference & ones << 7;
}
#endif

/* The first way in @matches, which must not be 0. */
static inline unsigned hint_way(uint64_t matches)
{
    return (unsigned)(HINT_MATCH_BITS == 1 ? __builtin_ctz((unsigned)matches)
                                           : __builtin_ctzll(matches) / HINT_MATCH_BITS);
}

/* The record in the first way of @matches. It may be NULL. */
static inline struct record *hint_first(const struct hint_bucket *bucket, uint64_t matches)
{
    /* Pairs with set_way() in hints.c: the record's memory is mapped. */
    return atomic_load_explicit(&bucket->way[hint_way(matches)], memory_order_acquire);
}

/* The record that an untagged request at @addr most likely wants, or NULL. */
static ALWAYS_INLINE struct record *hints_first(const struct hints *hints, uintptr_t addr, uintptr_t size_class)
{
    const uint64_t hash = hint_hash(addr, size_class, 0);
    const struct hint_bucket *const bucket = hints_bucket(hints, hash);
    const uint64_t matches = hint_matches(bucket, hash);

    return likely(matches) ? hint_first(bucket, matches) : NULL;
}

/* @hints must be zeroed. Returns 0 or -ENOMEM. */
int hints_init(struct hints *hints);
void hints_destroy(struct hints *hints);

/* Hint a pending record. If the table is too small for @regions, grow it and refill it from @tree. */
void hints_add(struct hints *hints, struct record *record, const struct tree *tree, size_t regions);

/* Shrink the table, and fill it anew from @tree, if it is far too large for @regions. */
void hints_trim(struct hints *hints, const struct tree *tree, size_t regions);

/* Undo hints_add() for a dead record. Hints from hints_repair() stay until they are pushed out. */
void hints_remove(struct hints *hints, const struct record *record);

/*
 * This leased record was found for @addr, but not at the first try. Hint the page of @addr if its bucket has a free
 * way. If the record was found @by_tree, also restore the hint that has been pushed out. @turn is any number that
 * counts up, and picks the way to replace.
 */
void hints_repair(struct hints *hints, struct record *record, uintptr_t addr, bool by_tree, uint64_t turn);

#endif
