/* A cache, and what its parts ask of each other. */
#ifndef CACHE_CACHE_H
#define CACHE_CACHE_H

#include <errno.h>

#include "cache/hints.h"
#include "cache/merge.h"
#include "cache/reclaim.h"
#include "cache/room.h"
#include "cache/settings.h"
#include "cache/slots.h"
#include "monitor/monitor.h"
#include "rcu/fork.h"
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
    struct merging merging;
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

/* Let the monitor finish with the unmaps that have returned, so that their effects do not trail the caller's next step.
 */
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

/* What a region over @range is charged: whole pages. */
static inline uint64_t range_charge(const struct pincache *cache, struct interval range)
{
    return (range.bound | cache->page_mask) - (range.base & ~cache->page_mask) + 1;
}

static inline uint64_t region_charge(const struct pincache *cache, struct record *record)
{
    return range_charge(cache, record_interval(record));
}

/* miss.c: pin a region for @request. It is cached unless @once is set or the monitor cannot vouch for it. */
int miss(struct pincache *cache, const struct request *request, bool once, struct pincache_lease **lease);

/*
 * region.c: the only callers of pin and unpin. The caller holds no lock, and has opened no read section of its own.
 * Where region_try_pin() asks once, region_pin() evicts and asks again while the backend is full. An unpin that
 * succeeds gives the region's charge back.
 */
int region_try_pin(struct pincache *cache, struct record *record);
int region_pin(struct pincache *cache, struct record *record);
bool region_unpin(struct pincache *cache, struct record *record);

/*
 * region.c: kill @record if it has one of the flags in @when, which are LIVE or ALIVE, and return whether this call
 * did. In a read section or under a lease. Safe inside malloc. The caller announces the work.
 */
bool region_kill(struct pincache *cache, struct record *record, uint64_t when);

/* evict.c: kill idle regions that come to @wanted, or all if they do not. Returns whether any. Follow it with a pass.
 */
bool evict_idle(struct pincache *cache, struct amount wanted);

/*
 * What spares a new region from eviction. A large cache that has never evicted may never do so, and there the locked
 * write of a first hit would halve the speed of a pass over all its regions.
 */
static inline uint64_t evict_reprieves(const struct pincache *cache)
{
    const bool roomy = count_of(&cache->room.regions) > 4096 && !count_of(&cache->counts.evictions);

    return RECORD_FRESH | (roomy ? RECORD_REFERENCED : 0);
}

/*
 * census.c: how much is held by leases or by unpins that failed, and whether anything else is charged. A merged region
 * that is longer than room_share() is killed, and counts as loose until a census is taken without @await_merged.
 */
struct census {
    struct amount held;
    bool any_loose;
};

struct census census_take(struct pincache *cache, bool await_merged);

/* report.c: what people are told, if the log level asks for it. report_no_memory() returns -ENOMEM. */
void report_open(const struct pincache *cache);
void report_close(const struct pincache *cache);
void report_call(const struct pincache *cache, const char *call, const struct pincache_region *region, int error);
void report_no_room(struct pincache *cache, uint64_t bytes, int error);
void report_backend_full(struct pincache *cache, uint64_t bytes, int error);
void report_unpin_failure(struct pincache *cache, const struct pincache_region *region, int error);
int report_no_memory(struct pincache *cache);

/* invalidate.c: what the monitor reports to. */
void invalidate_watched(uintptr_t first, uintptr_t last);

#endif
