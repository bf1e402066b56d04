/*
 * Asymmetric hazard pointers: how a reader keeps an object alive without writing to it.
 *
 * - A reader stores the object's address in a hazard pointer, and then checks that the object is still live. The
 *   reclaimer marks the object dead, and then scans the hazard pointers. So either the reader sees that the object is
 *   dead, or the scan sees the reader.
 * - Each side needs a full fence between its two steps, and the reclaimer pays for both. The reader has only a compiler
 *   barrier, and the reclaimer's membarrier() runs a fence on every core. Where that call is missing, both sides use a
 *   real fence.
 * - Each thread has a number, which selects its block of hazard pointers in every domain. Only that thread sets them,
 *   but any thread may clear one. When a thread exits, a later thread adopts its number, and its blocks with any hazard
 *   pointers that are still set.
 * - A block is "in service" from its thread's first use until that thread has exited and all the block's hazard
 *   pointers are clear. Scans visit only the blocks in service, so threads that have gone cost nothing.
 *
 * ck_hp would not do: it has a full fence on the reader's side, and only a pointer's own thread can clear it.
 * stress/model/hazards.pml is a model of this protocol.
 */
#ifndef RCU_HAZARD_H
#define RCU_HAZARD_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "base/bitmap.h"
#include "base/compiler.h"
#include "base/torture.h"

enum { BLOCK_HAZARDS = 60, BLOCK_BYTES = 512, HAZARD_BLOCKS = 2048 };

/* Stores are release and loads are acquire, so all that a reader did with an object happens before it is reclaimed. */
struct hazard {
    _Atomic(void *) object;
};

/* One thread's hazard pointers. While it is in service, only that thread writes the other fields. */
struct hazard_block {
    _Alignas(BLOCK_BYTES) _Atomic(struct hazard *) cursor; /* the hazard pointer to try first; NULL if out of service */
    _Atomic uint64_t uses;                                 /* see hazard_count_use() */
    uint32_t searches_to_skip;                             /* see hazard_skip_search() */
    uint32_t long_order; /* these two are cache/search.c's, and lie here because a hit reads this line anyway */
    uintptr_t size_class;
    struct hazard hazard[BLOCK_HAZARDS];
};

/* Starts as zeros. Blocks that never come into service are never touched, and so cost no memory. */
struct hazard_domain {
    bool fenced; /* there is no membarrier(), so readers must call hazard_fence() */
    _Atomic uint64_t in_service[BITMAP_WORDS(HAZARD_BLOCKS)];
    pthread_mutex_t lock;                             /* held to take a block out of service, and to sum the uses */
    _Alignas(CACHE_LINE) _Atomic uint64_t other_uses; /* the uses that are not counted in a block in service */
    struct hazard_block block[HAZARD_BLOCKS];         /* block 0, for threads without a number, is never in service */
};

void hazard_init(struct hazard_domain *domain);

/* The reader's side. */

/* This thread's number times the size of a block, or 0 if it has no number yet. */
extern THREAD_LOCAL size_t hazard_offset;

/* This thread's block. It may be out of service, and then hazard_cursor() is NULL. */
static inline struct hazard_block *hazard_block(struct hazard_domain *domain)
{
    return (struct hazard_block *)((char *)domain->block + hazard_offset);
}

static inline struct hazard_block *hazard_block_of(struct hazard *hazard)
{
    return (struct hazard_block *)((uintptr_t)hazard & ~(uintptr_t)(BLOCK_BYTES - 1));
}

static inline struct hazard *hazard_cursor(const struct hazard_block *block)
{
    return atomic_load_explicit(&block->cursor, memory_order_relaxed);
}

/* Give this thread a number if it has none, and put its block in service. Lock-free. False if no number is free. */
bool hazard_join(struct hazard_domain *domain);

static inline void *hazard_object(const struct hazard *hazard)
{
    /* Pairs with hazard_protect() and hazard_clear(). */
    return atomic_load_explicit(&hazard->object, memory_order_acquire);
}

/* The next three functions take this thread's own block, which must be in service. */

/* Move the cursor to the next clear hazard pointer and return it, or return NULL if all are set. */
static inline struct hazard *hazard_search(struct hazard_block *block)
{
    struct hazard *hazard = hazard_cursor(block);

    do
        hazard = hazard + 1 < block->hazard + BLOCK_HAZARDS ? hazard + 1 : block->hazard;
    while (hazard_object(hazard) && hazard != hazard_cursor(block));
    atomic_store_explicit(&block->cursor, hazard, memory_order_relaxed);
    if (!hazard_object(hazard))
        return hazard;
    block->searches_to_skip = 16 * BLOCK_HAZARDS;
    return NULL;
}

/*
 * Whether to do without hazard_search() this time. A thread that found its block full holds many objects, and would
 * probably search in vain again, so it skips a number of searches.
 */
static inline bool hazard_skip_search(struct hazard_block *block)
{
    return block->searches_to_skip && block->searches_to_skip--;
}

/* Return a clear hazard pointer, or NULL if the block is full or was full a moment ago. */
static inline struct hazard *hazard_find(struct hazard_block *block)
{
    if (!hazard_object(hazard_cursor(block)))
        return hazard_cursor(block);
    return hazard_skip_search(block) ? NULL : hazard_search(block);
}

/* Store @object in @hazard. The object is protected only if the caller then checks it and finds it live. */
static inline void hazard_protect(struct hazard *hazard, void *object)
{
    WEAK_POINT("before-hazard");
    atomic_store_explicit(&hazard->object, object, memory_order_release);
    /* Pairs with hazard_barrier(). If the caller's check moved above the store, a scan could miss a live reader. */
    atomic_signal_fence(memory_order_seq_cst);
}

/* Call this between hazard_protect() and the check, unless the domain is known not to be `fenced`. */
static inline void hazard_fence(const struct hazard_domain *domain)
{
    /* Pairs with the fence in hazard_barrier(). */
    if (unlikely(domain->fenced))
        atomic_thread_fence(memory_order_seq_cst);
}

static inline void hazard_clear(struct hazard *hazard)
{
    atomic_store_explicit(&hazard->object, NULL, memory_order_release);
}

/*
 * Add one to a statistic, such as a cache's hits. @block is this thread's and in service, so no other thread adds to
 * it, and a plain load and store will do.
 */
static inline void hazard_count_use(struct hazard_block *block)
{
    atomic_store_explicit(&block->uses, atomic_load_explicit(&block->uses, memory_order_relaxed) + 1,
                          memory_order_relaxed);
}

/* As hazard_count_use(), for a thread whose block may be out of service. */
void hazard_count_any_use(struct hazard_domain *domain);

/* The sum of all uses that were counted. Takes the domain's lock. */
uint64_t hazard_uses(struct hazard_domain *domain);

/* Take the clear blocks of threads that have exited out of service, and return how many blocks are left in service. */
size_t hazard_users(struct hazard_domain *domain);

/* The reclaimer's side. */

/*
 * Call this between marking objects dead and scanning. The scan then sees every reader that found one of them live.
 * Returns false if the kernel refused, and the scan may then miss readers.
 */
bool hazard_barrier(const struct hazard_domain *domain);

/* The result of a scan: a hash set with linear probing. Starts as zeros; only `capacity` entries are ever touched. */
struct hazard_set {
    size_t count, capacity;
    void *object[128 * HAZARD_BLOCKS]; /* NULL where empty */
};

/* Fill @set with the protected objects, reading each hazard pointer once. Costs O(blocks in service). */
void hazard_scan(struct hazard_domain *domain, struct hazard_set *set);

/* The index at which @set holds @object, or else of the empty entry where @object would go. */
static inline size_t hazard_set_index(const struct hazard_set *set, const void *object)
{
    size_t index = (uintptr_t)object * GOLDEN_RATIO >> 40;

    for (index &= set->capacity - 1; set->object[index] && set->object[index] != object;)
        index = (index + 1) & (set->capacity - 1);
    return index;
}

static inline bool hazard_set_has(const struct hazard_set *set, const void *object)
{
    return set->count && set->object[hazard_set_index(set, object)];
}

/* Whether a hazard pointer of one block, or of any block, holds @object. A NULL @object matches any object. */
bool hazard_block_has(const struct hazard_block *block, const void *object);
bool hazard_domain_has(const struct hazard_domain *domain, const void *object);

#endif
