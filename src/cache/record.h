/*
 * A record is the cache's side of a region: one cache line, reused but never unmapped while the cache is open.
 *
 *     cached:   PENDING|PINNING -> LIVE|PINNED -> PINNED (dead) -> unpinned, and no longer IN_TREE -> free
 *     one use:  ONCE|PINNING -> ONCE|PINNED -> free
 *
 * - Anyone with a record's address may read its state. The rest may be read under a lease, or in a read section in
 *   which the record was found in the tree.
 * - Whoever clears LIVE queues the record for reclaim. If PENDING is cleared, the thread that is pinning queues it.
 * - A record is reused only after it has left the tree and a grace period has passed.
 */
#ifndef CACHE_RECORD_H
#define CACHE_RECORD_H

#include <pincache/pincache.h>

#include "tree/node.h"

#define RIGHTS \
    ((unsigned)(PINCACHE_LOCAL_WRITE | PINCACHE_REMOTE_WRITE | PINCACHE_REMOTE_READ | PINCACHE_REMOTE_ATOMIC))

/* The state word holds the region's RIGHTS, these flags, and above them the number of counted leases. */
#define RECORD_LIVE (UINT64_C(1) << 4)
#define RECORD_PENDING (UINT64_C(1) << 5)
#define RECORD_PINNED (UINT64_C(1) << 6)
#define RECORD_IN_TREE (UINT64_C(1) << 7)
#define RECORD_WATCHED (UINT64_C(1) << 8) /* plain memory under the kernel monitor */
#define RECORD_STABLE (UINT64_C(1) << 9)
#define RECORD_TAGGED (UINT64_C(1) << 10)
#define RECORD_ONCE (UINT64_C(1) << 11)       /* pinned for one use */
#define RECORD_EAGER (UINT64_C(1) << 12)      /* its last release unpins it, instead of queueing it */
#define RECORD_REFERENCED (UINT64_C(1) << 13) /* hit since the eviction hand last passed */
#define RECORD_FRESH (UINT64_C(1) << 14)      /* the hand has not passed yet */
#define RECORD_STUCK (UINT64_C(1) << 15)      /* an unpin has failed */
/* Bits 16 and 17 stay clear, for state_has() in hit.c. */
#define RECORD_MERGED (UINT64_C(1) << 18)   /* wider than the request that made it */
#define RECORD_ABSORBED (UINT64_C(1) << 19) /* a merged region relies on it: see merge.h */
#define RECORD_COUNTED (UINT64_C(1) << 20)  /* this and the next are the marks of census.c */
#define RECORD_SLOTTED (UINT64_C(1) << 21)
#define RECORD_ODD (UINT64_C(1) << 22)     /* not for the fast path: a hit needs a fence, or it covers NULL */
#define RECORD_PINNING (UINT64_C(1) << 23) /* its miss is under way, even if it has been killed */
#define RECORD_LEASE (UINT64_C(1) << 24)

#define RECORD_ALIVE (RECORD_LIVE | RECORD_PENDING)
#define RECORD_KIND (RECORD_STABLE | RECORD_TAGGED)

struct record {
    /* The next record in a reclaim queue. While a ONCE record is leased, its cache. */
    struct slab_link link;
    _Atomic uint64_t state;
    union {
        struct pincache_region region;
        struct {
            char read_through_the_tree[offsetof(struct pincache_region, arg)];
            struct slab_tail tail;
        };
    };
};

_Static_assert(sizeof(struct record) == CACHE_LINE, "a hit reads one line of its record");

static inline uint64_t record_leases(uint64_t state)
{
    return state / RECORD_LEASE;
}

static inline uint64_t record_add_lease(uint64_t state)
{
    return (record_leases(state) ? state : state & ~RECORD_COUNTED) + RECORD_LEASE;
}

static inline struct record *record_next(const struct record *record)
{
    return atomic_load_explicit(&record->link.next, memory_order_relaxed);
}

static inline void record_set_next(struct record *record, struct record *next)
{
    atomic_store_explicit(&record->link.next, next, memory_order_relaxed);
}

static inline struct interval record_interval(struct record *record)
{
    const uintptr_t base = (uintptr_t)record->region.addr;

    return (struct interval){base, base + record->region.length - 1, record};
}

/* False for a length of 0 and for a range that wraps. */
static inline bool record_covers(const struct record *record, uintptr_t addr, size_t length)
{
    size_t rest;

    return !__builtin_sub_overflow(record->region.length, addr - (uintptr_t)record->region.addr, &rest) &&
           length - 1 < rest;
}

#endif
