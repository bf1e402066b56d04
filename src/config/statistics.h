/* What a cache counts, and the line that shows it. */
#ifndef CONFIG_STATISTICS_H
#define CONFIG_STATISTICS_H

#include "base/clock.h"
#include "base/compiler.h"
#include "base/count.h"
#include "config/settings.h"

/* Named as in struct pincache_stats. Hits are not here: each thread counts its own, beside its hazard pointers. */
struct counts {
    _Alignas(CACHE_LINE) _Atomic uint64_t misses;
    _Atomic uint64_t pins, pin_ticks, total_pinned_bytes, peak_pinned_bytes, unpins, invalidations, evictions;
    _Atomic uint64_t merges, expirations, refusals, pin_failures, unpin_failures;
    _Atomic uint64_t uncached[PINCACHE_UNCACHED_REASONS];
};

/* Statistics with the members that come from @counts, and zeros for the rest. */
struct pincache_stats statistics_of(const struct counts *counts, const struct moment *opened);

struct statistics_line {
    char text[896];
};

/* "hits=N misses=N ...". Programs parse it, so keys keep their names and order. `name` may hold blanks, and is last. */
struct statistics_line statistics_line(const struct pincache_stats *stats, const struct settings *settings);

#endif
