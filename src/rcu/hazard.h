/*
 * Asymmetric hazard pointers: how a reader keeps an object alive without writing to it.
 *
 * - A reader stores the object's address in a hazard pointer, and then checks that the object is still live. The
 *   reclaimer marks the object dead, and then scans the hazard pointers. One of the two sees the other.
 * - The fence between those steps is asymmetric. The reader has only a compiler barrier, and the reclaimer's
 *   membarrier() makes every core drain its stores. Where that call is missing, both sides use a real fence.
 * - Each thread has a number, and with it one block of hazard pointers in every domain. Only that thread sets them, but
 *   any thread may clear one. When a thread exits, the next new thread adopts its number and whatever is still set.
 * - A block is in service from its thread's first use until that thread has exited and the block is clear. Scans visit
 *   only those in service, so threads that have gone cost nothing.
 *
 * ck_hp has a full fence on the reader's side, and its pointers cannot be cleared by another thread.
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

/* Stores release and loads acquire, so that all that a reader did comes before the object is reclaimed. */
struct hazard {
    _Atomic(void *) object;
};

struct hazard_block {
    _Alignas(BLOCK_BYTES) _Atomic(struct hazard *) cursor; /* the one to try first; NULL while out of service */
    _Atomic uint64_t uses;                                 /* see hazard_count_use() */
    uint32_t searches_to_skip;                             /* see hazard_skip_search() */
    uint32_t spare;                                        /* these two are the user's, for the block's own thread */
    uintptr_t note;
    struct hazard hazard[BLOCK_HAZARDS];
};

/* Starts as zeros, of which only the blocks that come into service are ever touched. */
struct hazard_domain {
    bool fenced; /* there is no membarrier(), so readers must call hazard_fence() */
    _Atomic uint64_t in_service[BITMAP_WORDS(HAZARD_BLOCKS)];
    pthread_mutex_t lock;                             /* held to take a block out of service, and to sum the uses */
    _Alignas(CACHE_LINE) _Atomic uint64_t other_uses; /* those that no block in service holds */
    struct hazard_block block[HAZARD_BLOCKS];         /* block 0, for threads without a number, is never in service */
};

void hazard_init(struct hazard_domain *domain);

/* The reader's side. */

/* This thread's number, times the size of a block. */
extern THREAD_LOCAL size_t hazard_offset;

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

/* Put this thread's block in service. Takes no lock. False if every number is taken. */
bool hazard_join(struct hazard_domain *domain);

static inline void *hazard_object(const struct hazard *hazard)
{
    /* Pairs with hazard_set() and hazard_clear(). */
    return atomic_load_explicit(&hazard->object, memory_order_acquire);
}

/* The next three are for this thread's block, which is in service. */

/* Move the cursor on to a clear hazard pointer, and return that; or NULL. */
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

/* A thread whose block was full a moment ago holds many objects, and would search in vain each time. */
static inline bool hazard_skip_search(struct hazard_block *block)
{
    return block->searches_to_skip && block->searches_to_skip--;
}

/* A clear hazard pointer, or NULL. */
static inline struct hazard *hazard_find(struct hazard_block *block)
{
    if (!hazard_object(hazard_cursor(block)))
        return hazard_cursor(block);
    return hazard_skip_search(block) ? NULL : hazard_search(block);
}

/* Protect @object, provided that the caller now finds it live. */
static inline void hazard_set(struct hazard *hazard, void *object)
{
    WEAK_POINT("before-hazard");
    atomic_store_explicit(&hazard->object, object, memory_order_release);
    /* Pairs with hazard_barrier(). If the caller's check moved above the store, a scan could miss a live reader. */
    atomic_signal_fence(memory_order_seq_cst);
}

/* Follows hazard_set() wherever the domain may be fenced. */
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

/* Count one use in this thread's block, which is in service. Nobody else adds to it, so the write is not locked. */
static inline void hazard_count_use(struct hazard_block *block)
{
    atomic_store_explicit(&block->uses, atomic_load_explicit(&block->uses, memory_order_relaxed) + 1,
                          memory_order_relaxed);
}

/* The same for a thread whose block may be out of service. */
void hazard_count_any_use(struct hazard_domain *domain);

/* The sum of those counts. */
uint64_t hazard_uses(struct hazard_domain *domain);

/* How many blocks are in service. */
size_t hazard_users(struct hazard_domain *domain);

/* The reclaimer's side. */

/* After this, a scan sees every reader of an object that was dead before it. False if the kernel refused. */
bool hazard_barrier(const struct hazard_domain *domain);

/* The objects that one scan found, as a hash set. Starts as zeros, of which only the first `capacity` are touched. */
struct hazard_set {
    size_t count, capacity;
    void *object[128 * HAZARD_BLOCKS]; /* NULL where empty */
};

/* Read each hazard pointer once. Takes time in proportion to the blocks in service. */
void hazard_scan(struct hazard_domain *domain, struct hazard_set *set);

/* The place in @set that has @object, or would. */
static inline size_t hazard_set_place(const struct hazard_set *set, const void *object)
{
    size_t place = (uintptr_t)object * UINT64_C(0x9e3779b97f4a7c15) >> 40;

    for (place &= set->capacity - 1; set->object[place] && set->object[place] != object;)
        place = (place + 1) & (set->capacity - 1);
    return place;
}

static inline bool hazard_set_has(const struct hazard_set *set, const void *object)
{
    return set->count && set->object[hazard_set_place(set, object)];
}

/* A scan for one object, which needs no set: of one block, and of all. For the second, NULL stands for any object. */
bool hazard_block_has(const struct hazard_block *block, const void *object);
bool hazard_domain_has(const struct hazard_domain *domain, const void *object);

#endif
