/* What a cache counts, and the line that shows it. */
#ifndef CONFIG_STATISTICS_H
#define CONFIG_STATISTICS_H

#include <stdatomic.h>

#include "base/clock.h"
#include "base/compiler.h"
#include "config/settings.h"

/* Named as in struct pincache_stats. Hits are not here: each thread counts its own, beside its hazard pointers. */
struct counts {
    _Alignas(CACHE_LINE) _Atomic uint64_t misses;
    _Atomic uint64_t pins, pin_ticks, total_pinned_bytes, peak_pinned_bytes, unpins, invalidations, evictions;
    _Atomic uint64_t merges, expirations, refusals, pin_failures, unpin_failures;
    _Atomic uint64_t uncached[PINCACHE_UNCACHED_REASONS];
};

static inline void count_up(_Atomic uint64_t *count, uint64_t amount)
{
    atomic_fetch_add_explicit(count, amount, memory_order_relaxed);
}

static inline uint64_t count_of(const _Atomic uint64_t *count)
{
    return atomic_load_explicit(count, memory_order_relaxed);
}

/* Count a successful pin of @bytes. @pinned_bytes is the cache's total with that pin, and may be a new peak. */
static inline void count_pin(struct counts *counts, uint64_t bytes, uint64_t pinned_bytes)
{
    uint64_t peak = count_of(&counts->peak_pinned_bytes);

    count_up(&counts->pins, 1);
    count_up(&counts->total_pinned_bytes, bytes);
    while (peak < pinned_bytes &&
           !atomic_compare_exchange_weak_explicit(&counts->peak_pinned_bytes, &peak, pinned_bytes, memory_order_relaxed,
                                                  memory_order_relaxed))
        continue;
}

/* Statistics with the members that come from @counts, and zeros for the rest. */
struct pincache_stats statistics_of(const struct counts *counts, const struct moment *opened);

struct statistics_line {
    char text[896];
};

/* "hits=N misses=N ...". Programs parse it, so keys keep their names and order. `name` may hold blanks, and is last. */
struct statistics_line statistics_line(const struct pincache_stats *stats, const struct settings *settings);

#endif
