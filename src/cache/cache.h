/* The cache's struct, and the small functions on it that all its parts use. */
#ifndef CACHE_CACHE_H
#define CACHE_CACHE_H

#include <errno.h>

#include "base/fork.h"
#include "cache/async.h"
#include "cache/hints.h"
#include "cache/reclaim.h"
#include "config/messages.h"
#include "config/settings.h"
#include "config/statistics.h"
#include "limit/hand.h"
#include "limit/pressure.h"
#include "monitor/monitor.h"
#include "rcu/hazard.h"
#include "tree/draft.h"

/* It comes from os_reserve(), because its last three members are large and little of them is ever touched. */
struct pincache {
    struct hints hints;
    struct settings settings;
    struct messages messages;
    struct diagnosis *diagnosis;
    struct moment opened;
    size_t page_mask;
    bool kernel, hooks;              /* the monitors that it is attached to */
    bool counted_only;               /* no hazard pointers: PINCACHE_CHECK or TSan must see every release */
    bool closed;                     /* misses are refused; by then only the closing thread reads it */
    uint32_t process;                /* the fork_id() that opened it */
    _Atomic(struct pincache *) next; /* in the list of caches */

    struct deferred deferred;
    struct slab records;
    struct tree tree; /* of the records that are pending, live or not yet unpinned */
    struct counts counts;
    struct quota quota;
    _Atomic int64_t merge_credit; /* see merge.h; below 0 while a miss has spent what it is about to earn */
    struct hand hand;
    struct waiters waiters;
    struct reclaim reclaim;
    struct async async;
    pthread_t thread; /* see thread.h */
    bool has_thread;

    struct hazard_domain hazards;
    struct hazard_set reclaim_scan; /* under the reclaim lock */
    struct hazard_set expiry_scan;  /* only the cache's thread uses it */
};

static inline bool cache_inherited(const struct pincache *cache)
{
    return cache->process != fork_id();
}

/* 0 if this process may use @cache, or the error that a public function returns. */
static inline int cache_check(const struct pincache *cache)
{
    if (!cache)
        return -EINVAL;
    return cache_inherited(cache) ? -ECHILD : 0;
}

/* Wait briefly until the kernel monitor has killed the regions of every munmap() that has already returned. */
static inline void cache_settle(const struct pincache *cache)
{
    if (cache->kernel)
        monitor_settle();
}

/* The whole pages under @range. */
static inline struct interval cache_pages(const struct pincache *cache, struct interval range)
{
    return (struct interval){range.base & ~cache->page_mask, range.bound | cache->page_mask, range.value};
}

/* What one region over @range is charged. */
static inline struct amount cache_charge(const struct pincache *cache, struct interval range, enum memory memory)
{
    const struct interval pages = cache_pages(cache, range);

    return (struct amount){memory, pages.bound - pages.base + 1, 1};
}

static inline struct amount record_charge(struct record *record)
{
    return cache_charge(record->cache, record_interval(record), record_memory(record));
}

#endif
