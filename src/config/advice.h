/* What to do about a cache's misses, in words. The warnings, PINCACHE_STATS=advice and pincache-info share it. */
#ifndef CONFIG_ADVICE_H
#define CONFIG_ADVICE_H

#include "config/snapshot.h"

/* The sums over the caches of a process or of a job. Start with a zeroed one. */
struct totals {
    struct pincache_stats stats; /* only the additive members, and uncached_by */
    struct hotspots hotspots;
    struct pincache_stats most_evicting; /* of the cache that evicted most */
    uint64_t probing_hits;               /* hits under the kernel monitor with no hooks: each may make a system call */
};

void totals_add(struct totals *totals, const struct snapshot *snapshot);

static inline uint64_t stats_acquires(const struct pincache_stats *stats)
{
    return stats->hits + stats->misses + stats->uncached;
}

/* `cause` is a clause that can follow "because". `remedy` is whole sentences. */
struct advice {
    const char *cause, *remedy;
};

/* For an enum pincache_uncached_reason. */
struct advice advice_for_reason(int reason);

struct advice_text {
    char text[320];
};

/* Such as "97.5% of 4000 acquires hit, and registration took 1.2 s". */
struct advice_text advice_summary(const struct pincache_stats *stats);

/* Such as "1.2 s" or "340.0 us". */
struct advice_text advice_duration(uint64_t nanoseconds);

/*
 * Call @say for each trouble that is worth a user's time, the costliest mappings first. Returns the number of calls.
 * @remedy is a constant string, so @say may keep it. Sorts the hotspots of @totals.
 */
unsigned advice_give(struct totals *totals, void (*say)(const char *trouble, const char *remedy));

#endif
