/* Statistics and dumps. */
#include <inttypes.h>

#include "cache/cache.h"
#include "common/sized.h"
#include "rcu/read.h"
#include "tree/walk.h"

static struct pincache_stats stats_of(const struct pincache *cache)
{
    const struct counts *const counts = &cache->counts;

    cache_settle(cache);
    return (struct pincache_stats){
        .monitor = cache->config.monitor,
        .max_bytes = cache->config.max_bytes,
        .max_regions = cache->config.max_regions,
        .pinned_bytes = count_of(&counts->pinned_bytes),
        .regions = count_of(&counts->regions),
        .hits = slots_hits(&cache->slots),
        .misses = count_of(&counts->misses),
        .uncached = count_of(&counts->uncached),
        .evictions = count_of(&counts->evictions),
        .invalidations = count_of(&counts->invalidations),
        .pins = count_of(&counts->pins),
        .unpins = count_of(&counts->unpins),
        .pin_failures = count_of(&counts->pin_failures),
        .unpin_failures = count_of(&counts->unpin_failures),
    };
}

int pincache_get_stats(struct pincache *cache, struct pincache_stats *stats)
{
    const int error = stats ? cache_check(cache) : -EINVAL;

    if (error)
        return error;
    const struct pincache_stats ours = stats_of(cache);
    return sized_write(stats, &ours, sizeof(ours));
}

static bool print_stats(const struct pincache *cache, FILE *out)
{
    static const char *const monitors[] = {
        [PINCACHE_MONITOR_KERNEL] = "kernel",
        [PINCACHE_MONITOR_HOST] = "host",
        [PINCACHE_MONITOR_OFF] = "off",
    };
    const struct pincache_stats stats = stats_of(cache);

    return fprintf(out,
                   "pincache: backend %s, monitor %s, %zu regions, %zu bytes pinned\n"
                   "  hits %" PRIu64 ", misses %" PRIu64 ", uncached %" PRIu64 ", evictions %" PRIu64
                   ", invalidations %" PRIu64 "\n"
                   "  pins %" PRIu64 " (%" PRIu64 " failed), unpins %" PRIu64 " (%" PRIu64 " failed)\n",
                   cache->name, monitors[stats.monitor], stats.regions, stats.pinned_bytes, stats.hits, stats.misses,
                   stats.uncached, stats.evictions, stats.invalidations, stats.pins, stats.pin_failures, stats.unpins,
                   stats.unpin_failures) >= 0;
}

static bool print_record(struct interval found, FILE *out)
{
    const struct record *const record = found.value;
    const uint64_t state = atomic_load_explicit(&record->state, memory_order_relaxed);
    const char *const life = state & RECORD_LIVE ? "live" : state & RECORD_PENDING ? "pending" : "dead";
    const char *const kind = state & RECORD_TAGGED ? "tagged" : state & RECORD_STABLE ? "stable" : "plain";

    return fprintf(out, "  [0x%" PRIxPTR ", 0x%" PRIxPTR "] %s %s access 0x%x tag %" PRIu64 "\n", found.base,
                   found.bound, life, kind, record->region.access, record->region.tag) >= 0;
}

int pincache_dump(struct pincache *cache, FILE *out)
{
    const int error = out ? cache_check(cache) : -EINVAL;
    struct walk walk;

    if (error)
        return error;
    bool written = print_stats(cache, out);
    read_enter();
    walk_overlapping(&walk, tree_root(&cache->tree), 0, UINTPTR_MAX);
    while (written && walk_next(&walk))
        written = print_record(walk.at, out);
    read_leave();
    return written && fflush(out) == 0 ? 0 : -EIO;
}
