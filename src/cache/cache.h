/* A cache, and what all its parts need. */
#ifndef CACHE_CACHE_H
#define CACHE_CACHE_H

#include <errno.h>

#include "base/fork.h"
#include "cache/hints.h"
#include "cache/merge.h"
#include "cache/reclaim.h"
#include "cache/room.h"
#include "cache/slots.h"
#include "config/settings.h"
#include "monitor/monitor.h"
#include "tree/draft.h"

/* As in struct pincache_stats. Hits are counted in the slot blocks. */
struct counts {
    _Alignas(CACHE_LINE) _Atomic uint64_t misses;
    _Atomic uint64_t uncached, merges, evictions, invalidations, pins, unpins, pin_failures, unpin_failures;
};

struct pincache {
    struct hints hints;
    struct settings settings;
    struct pincache_backend backend;
    char name[64];
    size_t page_mask;
    uint32_t process;                /* the fork_id() that opened it */
    bool closed;                     /* misses are refused; only the closing thread is left to read it */
    _Atomic(struct pincache *) next; /* in the roster */
    struct tree tree;                /* of records; its arena's items are the records */
    struct counts counts;
    struct room room;
    _Atomic int64_t credit;  /* see merge.h; below 0 while a miss has spent what it is about to earn */
    _Atomic unsigned warned; /* see report.c */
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

/* Let the monitor finish with the unmaps that have returned, so that the caller's next step meets their effects. */
static inline void cache_settle(const struct pincache *cache)
{
    if (cache->settings.monitor == PINCACHE_MONITOR_KERNEL)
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

#endif
