/* A cache, and what its parts ask of each other. */
#ifndef CACHE_CACHE_H
#define CACHE_CACHE_H

#include <errno.h>

#include "cache/hints.h"
#include "cache/reclaim.h"
#include "cache/slots.h"
#include "monitor/monitor.h"
#include "rcu/fork.h"
#include "tree/draft.h"

/* As in struct pincache_stats. Hits are counted in the slot blocks. */
struct counts {
    _Alignas(CACHE_LINE) _Atomic uint64_t pinned_bytes;
    _Atomic uint64_t regions, misses, uncached, evictions, invalidations, pins, unpins, pin_failures, unpin_failures;
};

struct pincache {
    struct hints hints;
    struct pincache_config config; /* with defaults filled in and AUTO resolved */
    struct pincache_backend backend;
    char name[64];
    size_t page_mask;
    uint32_t process;                /* the fork_id() that opened it */
    bool closed;                     /* misses are refused; only the closing thread is left to read it */
    _Atomic(struct pincache *) next; /* in the list of open caches */
    struct tree tree;                /* of records; its arena's items are the records */
    struct counts counts;
    struct reclaim reclaim;
    struct slots slots;
};

/* What a caller asked for, once it is known to be valid. */
struct request {
    uintptr_t addr;
    size_t length;
    unsigned flags;
    uint64_t tag; /* 0 if untagged */
    void *arg;
};

static inline bool cache_inherited(const struct pincache *cache)
{
    return cache->process != fork_id();
}

static inline int cache_check(const struct pincache *cache)
{
    if (!cache)
        return -EINVAL;
    return cache_inherited(cache) ? -ECHILD : 0;
}

/* Let the monitor finish with the unmaps that have returned, so that their effects do not trail the caller's next step.
 */
static inline void cache_settle(const struct pincache *cache)
{
    if (cache->config.monitor == PINCACHE_MONITOR_KERNEL)
        monitor_settle();
}

static inline void count_up(_Atomic uint64_t *count, uint64_t amount)
{
    atomic_fetch_add_explicit(count, amount, memory_order_relaxed);
}

static inline uint64_t count_of(const _Atomic uint64_t *count)
{
    return atomic_load_explicit(count, memory_order_relaxed);
}

/* miss.c: pin a region for @request, to be cached if the flags and the monitor allow it; or for this use only. */
int miss(struct pincache *cache, const struct request *request, struct pincache_lease **lease);
int miss_once(struct pincache *cache, const struct request *request, struct pincache_lease **lease);

/* region.c: the only callers of pin and unpin. The caller holds no lock, and has opened no read section of its own. */
int region_pin(struct pincache *cache, struct record *record);
bool region_unpin(struct pincache *cache, struct record *record);

/*
 * region.c: kill @record if it has one of the flags in @when, which are LIVE or ALIVE, and return whether this call
 * did. In a read section or under a lease. Safe inside malloc. The caller announces the work.
 */
bool region_kill(struct pincache *cache, struct record *record, uint64_t when);

/* invalidate.c: the list of open caches. After cache_delist() no other thread is invalidating through it. */
void cache_enlist(struct pincache *cache);
void cache_delist(struct pincache *cache);

/* invalidate.c: what the monitor reports to. */
void invalidate_watched(uintptr_t first, uintptr_t last);

#endif
