/*
 * A record is the cache's side of a region. Every change of its state is a function of this file.
 *
 *              record_init          record_go_live           record_kill            record_uncharge
 *     free ────────────► PENDING ──────────────────► LIVE ─────────────► dead ──────────────────────► unpinned ─► free
 *       │                   │ record_kill, and the pin succeeds           ▲                              ▲
 *       │                   ├─────────────────────────────────────────────┤                              │
 *       │                   │ record_abandon: the pin fails               │                              │
 *       │                   └─────────────────────────────────────────────┼──────────────────────────────┘
 *       └───────────────────── record_init, for one use ──────────────────┘
 *
 * - A record is CHARGED against the limits from record_init() until it is unpinned. Only a LIVE one gives new leases.
 * - A lease is either a hazard pointer to the record, or a reference that is counted in the state word.
 * - A record with counted leases may be PARKED. Eviction and reclaim ignore a parked record, and the release of its
 *   last counted lease hands it back to them. Their work therefore does not grow with the number of leases.
 * - Exactly one thread, the keeper, takes a dead record to reclaim. For a parked record that is the last releaser. For
 *   one that died while pending, it is the thread that pins it. For any other, it is the thread that killed it.
 * - Records are type-stable (as with SLAB_TYPESAFE_BY_RCU), so anyone with a record's address may read its state. The
 *   other members may be read under a lease, or in a read section in which the record was found in the tree or seen
 *   to be CHARGED. That is safe because a record is reused only a grace period after it has left the tree.
 */
#ifndef CACHE_RECORD_H
#define CACHE_RECORD_H

#include <pincache/pincache.h>

#include "base/backend.h"
#include "base/queue.h"
#include "limit/quota.h"
#include "tree/node.h"

/* The state word holds the region's RIGHTS, these flags, the cause of its death, and its counted leases. */
#define RECORD_PENDING (UINT64_C(1) << 4)
#define RECORD_LIVE (UINT64_C(1) << 5)
#define RECORD_CHARGED (UINT64_C(1) << 6)
#define RECORD_PARKED (UINT64_C(1) << 7)
#define RECORD_IN_TREE (UINT64_C(1) << 8)
/* What a hit on this record must do. */
#define RECORD_WATCHED (UINT64_C(1) << 9)    /* check that the kernel monitor has no event pending */
#define RECORD_SLOW_PATH (UINT64_C(1) << 10) /* go through search.c, not the fast path */
/* What hits on this record have done. */
#define RECORD_EVER_HIT (UINT64_C(1) << 11)   /* set before any hit relies on a hazard pointer, and never cleared */
#define RECORD_REFERENCED (UINT64_C(1) << 12) /* hit since the CLOCK hand last passed; implies EVER_HIT */
#define RECORD_RECENT (UINT64_C(1) << 13)     /* used since the last sweep for old regions */
/* See merge.h. */
#define RECORD_MERGED (UINT64_C(1) << 14)   /* wider than the request that made it */
#define RECORD_ABSORBED (UINT64_C(1) << 15) /* a merged region relies on it */
/* Bits 16 to 19 stay clear. A request has its other flags there, and record_state_has() does not mask them out. */
#define RECORD_CAUSE (UINT64_C(1) << 20)
#define RECORD_LEASE (UINT64_C(1) << 24)

#define RECORD_ALIVE (RECORD_PENDING | RECORD_LIVE)
#define RECORD_USED (RECORD_EVER_HIT | RECORD_REFERENCED | RECORD_RECENT)

/* Who tells the cache when a region's memory goes. Regions of different kinds never merge. */
enum kind {
    KIND_HOST,   /* the host, under PINCACHE_MONITOR_HOST */
    KIND_KERNEL, /* the kernel monitor */
    KIND_HOOKS,  /* the hooks, and the kernel monitor for the pages that it happens to watch */
    KIND_STABLE, /* the caller */
    KIND_TAGGED, /* the next request for these addresses that has another tag */
    KIND_ONCE,   /* nobody, so it serves one use: it is born dead, and is never in the tree */
};

enum cause {
    CAUSE_ONE_USE,
    CAUSE_INVALIDATED,
    CAUSE_PAGES_LOST,
    CAUSE_BLOCK_FREED,
    CAUSE_RETAGGED,
    CAUSE_REDUNDANT,
    CAUSE_EVICTED,
    CAUSE_EXPIRED,
    CAUSE_REVOKED,
    CAUSE_CLOSED,
};

struct record {
    union {
        struct slab_link slab;
        struct link reclaim; /* in the queues of reclaim.h, once it is dead */
    };
    struct link hand; /* in the CLOCK queue, where it may stay through death and reuse */
    struct pincache *cache;
    uint16_t unused_head, unused_tail; /* the bytes at each end of the region outside record_hull() */
    unsigned char kind : 3;            /* an enum kind */
    bool device : 1;
    bool eager : 1;            /* its last release unpins it on the spot */
    _Atomic bool in_hand;      /* whether the record is in the CLOCK queue */
    bool stuck;                /* its last unpin failed; private to its keeper */
    unsigned char idle_sweeps; /* private to limit/expire.c */

    /* A hit reads these 32 bytes, up to the region's length, and no more. */
    _Alignas(32) _Atomic uint64_t state;
    union {
        uint64_t key;
        struct slab_tail tail;
    };
    struct pincache_region region;
};

_Static_assert(sizeof(struct record) == 96, "what a hit reads lies in one cache line");

/* What a record covers. */

static inline struct interval record_interval(struct record *record)
{
    const uintptr_t base = (uintptr_t)record->region.addr;

    return (struct interval){base, base + record->region.length - 1, record};
}

/* The bytes that were asked for, before rounding to pages. For a merged region, the span of its sources' too. */
static inline struct interval record_hull(struct record *record)
{
    const struct interval pages = record_interval(record);

    return (struct interval){pages.base + record->unused_head, pages.bound - record->unused_tail, record};
}

/* Whether the region covers [addr, addr + length). False for a length of 0 and for a range that wraps. */
static inline bool record_covers(const struct record *record, uintptr_t addr, size_t length)
{
    size_t rest;

    return !__builtin_sub_overflow(record->region.length, addr - (uintptr_t)record->region.addr, &rest) &&
           length - 1 < rest;
}

static inline enum memory record_memory(const struct record *record)
{
    return record->device ? MEMORY_DEVICE : MEMORY_HOST;
}

/* Reading the state. */

static inline uint64_t record_state(const struct record *record)
{
    /* Pairs with record_init() and record_go_live(), which publish the region, and with each end of a counted lease. */
    return atomic_load_explicit(&record->state, memory_order_acquire);
}

/* A seq_cst load, for one half of a store-then-load handshake with a thread that changes the state. */
static inline uint64_t record_state_in_order(const struct record *record)
{
    return atomic_load_explicit(&record->state, memory_order_seq_cst);
}

static inline uint64_t record_leases(uint64_t state)
{
    return state / RECORD_LEASE;
}

static inline enum cause record_cause(uint64_t state)
{
    return (enum cause)(state % RECORD_LEASE / RECORD_CAUSE);
}

/* Whether @state has every right in a request's @flags, and its bits under the mask @examined equal @wanted. */
static ALWAYS_INLINE bool record_state_has(uint64_t state, unsigned flags, uint64_t examined, uint64_t wanted)
{
    /* The XOR sets the bit of each right that is missing, and of each examined flag that differs from @wanted. */
    return !((unsigned)(state ^ (RIGHTS | wanted)) & (flags | (unsigned)examined));
}

/*
 * Changing the state. Each change that may race with another is one seq_cst read-modify-write, which on x86-64 and
 * arm64 costs no more than a weaker one. A comment names the partner wherever more than atomicity matters.
 */

static inline uint64_t record_set(struct record *record, uint64_t flags)
{
    return atomic_fetch_or_explicit(&record->state, flags, memory_order_seq_cst) | flags;
}

static inline void record_clear(struct record *record, uint64_t flags)
{
    atomic_fetch_and_explicit(&record->state, ~flags, memory_order_seq_cst);
}

/* A weak compare-and-swap. On failure, *@state is the present state. */
static inline bool record_change(struct record *record, uint64_t *state, uint64_t next)
{
    uint64_t seen = *state;
    const bool changed =
        atomic_compare_exchange_weak_explicit(&record->state, &seen, next, memory_order_seq_cst, memory_order_acquire);

    *state = seen;
    return changed;
}

/* Give a new record its first state, once its other members are set. If @counted, it starts parked, with one lease. */
static inline void record_init(struct record *record, uint64_t flags, bool counted)
{
    flags |= record->region.access | RECORD_CHARGED | RECORD_RECENT;
    flags |= record->kind == KIND_ONCE ? 0 : RECORD_PENDING | RECORD_IN_TREE;
    flags |= record->kind == KIND_KERNEL ? RECORD_WATCHED : 0;
    flags |= counted ? RECORD_LEASE | RECORD_PARKED : 0;
    /* Pairs with record_state(). */
    atomic_store_explicit(&record->state, flags, memory_order_release);
}

/* The pin has succeeded. Returns the new state, which is dead if the record was killed meanwhile. */
static inline uint64_t record_go_live(struct record *record)
{
    uint64_t state = record_state(record);

    /* Publishes the handle to record_state(). Pairs with record_state_in_order() in merge_retire() and in the hand. */
    while (state & RECORD_PENDING)
        if (record_change(record, &state, state ^ RECORD_ALIVE))
            return state ^ RECORD_ALIVE;
    return state;
}

/* The pin has failed or was never tried. The record is now dead and not charged, and has no counted lease. */
static inline void record_abandon(struct record *record)
{
    record_clear(record, ~(RECORD_IN_TREE | RECORD_ABSORBED));
}

/*
 * Kill the record if its state has one of the flags in @when, and park it if it has counted leases. Returns the state
 * before the kill, or 0 if this call did not kill it.
 */
static inline uint64_t record_kill(struct record *record, uint64_t when, enum cause cause)
{
    for (uint64_t state = record_state(record); state & when;) {
        const uint64_t parked = record_leases(state) ? RECORD_PARKED : 0;

        /* Pairs with record_note_first_hit(): the killer sees EVER_HIT, or that hit sees the record dead. */
        if (record_change(record, &state, (state & ~RECORD_ALIVE) | parked | cause * RECORD_CAUSE))
            return state;
    }
    return 0;
}

/* The record is unpinned, or its cache is closing and has given up on the unpin. */
static inline void record_uncharge(struct record *record)
{
    record_clear(record, RECORD_CHARGED);
}

/* A miss has taken this dead record out of the tree, so that reclaim need not. */
static inline void record_left_tree(struct record *record)
{
    record_clear(record, RECORD_IN_TREE);
}

/* Take a counted lease if the record is live, in one step. Returns the state before, or 0 if it is not live. */
static ALWAYS_INLINE uint64_t record_try_lease(struct record *record)
{
    for (uint64_t state = record_state(record); likely(state & RECORD_LIVE);)
        if (likely(record_change(record, &state, state + RECORD_LEASE)))
            return state;
    return 0;
}

/* Take a counted lease. The caller has a lease already, so the record may be dead. */
static inline void record_add_lease(struct record *record)
{
    atomic_fetch_add_explicit(&record->state, RECORD_LEASE, memory_order_seq_cst);
}

/* End a counted lease, unless it is the last of a parked record. Returns whether it did. */
static ALWAYS_INLINE bool record_try_release(struct record *record)
{
    for (uint64_t state = record_state(record); likely(!(state & RECORD_PARKED) || record_leases(state) > 1);)
        if (likely(record_change(record, &state, state - RECORD_LEASE)))
            return true;
    return false;
}

/* End a counted lease on a parked record. Returns the new state, which is no longer parked if that was the last. */
static inline uint64_t record_release_parked(struct record *record)
{
    for (uint64_t state = record_state(record);;) {
        const uint64_t next = (state - RECORD_LEASE) & ~(record_leases(state) == 1 ? RECORD_PARKED : 0);

        /* Pairs with record_state_in_order() in the hand. */
        if (record_change(record, &state, next))
            return next;
    }
}

/*
 * Park the record if it has counted leases, is not parked yet, and its LIVE bit equals @life. The CLOCK hand passes
 * RECORD_LIVE, and a dead record's keeper passes 0. If the hand parked a record that had just died, the last releaser
 * would become its second keeper. Returns whether this call parked the record.
 */
static inline bool record_park(struct record *record, uint64_t life)
{
    for (uint64_t state = record_state(record);
         record_leases(state) && (state & (RECORD_LIVE | RECORD_PARKED)) == life;)
        if (record_change(record, &state, state | RECORD_PARKED))
            return true;
    return false;
}

/* Reclaim skips its barrier for records that were never hit, so a first hit must say so. Returns the new state. */
static inline uint64_t record_note_first_hit(struct record *record)
{
    return record_set(record, RECORD_EVER_HIT | RECORD_REFERENCED);
}

/* A hit sets the flags again that the CLOCK hand or the ageing sweep has cleared. */
static inline void record_note_hit(struct record *record)
{
    record_set(record, RECORD_USED);
}

/* The CLOCK hand spares the record once. */
static inline void record_use_second_chance(struct record *record)
{
    record_clear(record, RECORD_REFERENCED);
}

/* The ageing sweep finds the record leased, which counts as a use. */
static inline void record_note_in_use(struct record *record)
{
    record_set(record, RECORD_RECENT);
}

/* The ageing sweep clears the flag, so that the next sweep can tell whether the record was used in between. */
static inline void record_begin_idling(struct record *record)
{
    record_clear(record, RECORD_RECENT);
}

/* Mark a merge's source, and return whether it is still live. Pairs with record_state_in_order() in kill_range(). */
static inline bool record_absorb(struct record *record)
{
    return record_set(record, RECORD_ABSORBED) & RECORD_LIVE;
}

/* A request has waited in vain for this merged region's leases, so later ones will not: see held_oversized(). */
static inline void record_forget_merge(struct record *record)
{
    record_clear(record, RECORD_MERGED);
}

#endif
