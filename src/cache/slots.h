/*
 * Lease slots: how a reader keeps a region pinned without writing to it.
 *
 * A reader fills its slot and then checks that the region is live. The reclaimer marks the region dead and then scans
 * the slots. One of the two sees the other.
 *
 * Each thread has a number, and with it one block of slots in every cache. Only that thread fills them; any thread may
 * empty one. When a thread exits, the next new thread adopts its number, with whatever leases are still out.
 */
#ifndef CACHE_SLOTS_H
#define CACHE_SLOTS_H

#include "cache/record.h"

enum { BLOCK_SLOTS = 60, BLOCK_BYTES = 512, SLOT_BLOCKS = 2048 };

/* Stores are releases and loads acquires, so that all that was done under a lease comes before the unpin. */
struct lease_slot {
    _Atomic(struct record *) record;
};

struct slot_block {
    _Alignas(BLOCK_BYTES) _Atomic uint64_t hits;
    uintptr_t grain;      /* the hints to try first: those of grain 0, or those of `long_grain` */
    uintptr_t long_grain; /* of the last long region that took a search of the tree */
    uint32_t cursor;      /* the slot to try first */
    _Atomic bool missed;  /* whether a thread with this number ever has */
    _Atomic bool missing; /* whether it has since its last search of the tree */
    struct lease_slot slot[BLOCK_SLOTS];
};

_Static_assert(sizeof(struct slot_block) == BLOCK_BYTES, "block_of() rounds down to it");

/* Block 0 is that of threads without a number. Its first slot always looks taken, and its hits are shared. */
struct slots {
    bool fenced; /* there is no membarrier, so readers need a real fence */
    struct slot_block block[SLOT_BLOCKS];
};

/* This thread's number, times the size of a block. */
extern THREAD_LOCAL size_t slots_offset;

/* @slots must be zeroed. */
void slots_init(struct slots *slots);

static inline struct slot_block *slots_mine(struct slots *slots)
{
    return (struct slot_block *)((char *)slots->block + slots_offset);
}

static inline struct lease_slot *slots_at_cursor(struct slots *slots)
{
    struct slot_block *const block = slots_mine(slots);

    return &block->slot[block->cursor];
}

static inline struct slot_block *block_of(struct lease_slot *slot)
{
    return (struct slot_block *)((uintptr_t)slot & ~(uintptr_t)(BLOCK_BYTES - 1));
}

static inline bool slot_is_empty(const struct lease_slot *slot)
{
    return !atomic_load_explicit(&slot->record, memory_order_acquire);
}

static inline bool block_holds(const struct slot_block *block, const struct record *record)
{
    for (unsigned i = 0; i < BLOCK_SLOTS; i++)
        if (atomic_load_explicit(&block->slot[i].record, memory_order_acquire) == record)
            return true;
    return false;
}

/* Give this thread a number. False if there is none left. */
bool slots_take_number(void);

/* Point the cursor of a numbered thread's block at an empty slot and return it; or NULL. */
static inline struct lease_slot *block_find_empty(struct slot_block *block)
{
    uint32_t i = block->cursor;

    for (unsigned tried = 0; tried < BLOCK_SLOTS; tried++) {
        if (slot_is_empty(&block->slot[i])) {
            block->cursor = i;
            return &block->slot[i];
        }
        i = i + 1 < BLOCK_SLOTS ? i + 1 : 0;
    }
    return NULL;
}

static inline struct lease_slot *slots_find_empty(struct slots *slots)
{
    return likely(slots_offset) || slots_take_number() ? block_find_empty(slots_mine(slots)) : NULL;
}

/*
 * Fill @slot, and return the state of @record. If that is live, the record stays pinned and unchanged, provided that
 * @fenced is set where the slots are.
 */
static inline uint64_t slot_fill(struct lease_slot *slot, struct record *record, bool fenced)
{
    WEAK_POINT("before-slot");
    atomic_store_explicit(&slot->record, record, memory_order_release);
    /* Pairs with slots_barrier(). If the load moved above the store, a leased region could be unpinned. */
    if (unlikely(fenced))
        atomic_thread_fence(memory_order_seq_cst);
    atomic_signal_fence(memory_order_seq_cst);
    /* Pairs with go_live() in miss.c. */
    const uint64_t state = atomic_load_explicit(&record->state, memory_order_acquire);
    WEAK_POINT("after-slot");
    return state;
}

static inline void slot_empty(struct lease_slot *slot)
{
    atomic_store_explicit(&slot->record, NULL, memory_order_release);
}

/* Only the block's own thread counts, so this needs no read-modify-write. */
static inline void block_count_hit(struct slot_block *block)
{
    atomic_store_explicit(&block->hits, atomic_load_explicit(&block->hits, memory_order_relaxed) + 1,
                          memory_order_relaxed);
}

/* Count a hit from any thread. */
static inline void slots_count_hit(struct slots *slots)
{
    if (likely(slots_offset))
        block_count_hit(slots_mine(slots));
    else
        atomic_fetch_add_explicit(&slots->block[0].hits, 1, memory_order_relaxed);
}

uint64_t slots_hits(const struct slots *slots);

/* A miss calls the first. The second is the most threads that have used the cache at one time, and at least 1. */
static inline void slots_note_user(struct slots *slots)
{
    if (likely(slots_offset) || slots_take_number()) {
        atomic_store_explicit(&slots_mine(slots)->missed, true, memory_order_relaxed);
        atomic_store_explicit(&slots_mine(slots)->missing, true, memory_order_relaxed);
    }
}

size_t slots_users(const struct slots *slots);

/* After this, a scan sees every slot that leases a record which was dead before it. False if the kernel refused. */
bool slots_barrier(const struct slots *slots);

/* Set leased[i] to whether records[i] is in a slot or has a counted lease. */
void slots_scan(const struct slots *slots, struct record *const *records, size_t count, bool *leased);

/* Set @flag in the state of each record that is in a slot. */
void slots_mark(const struct slots *slots, uint64_t flag);

bool slots_all_empty(const struct slots *slots);

#endif
