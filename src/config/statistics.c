#include "config/statistics.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

struct pincache_stats statistics_of(const struct counts *counts, const struct moment *opened)
{
    struct pincache_stats stats = {
        .struct_size = sizeof(stats),
        .misses = count_of(&counts->misses),
        .merges = count_of(&counts->merges),
        .evictions = count_of(&counts->evictions),
        .invalidations = count_of(&counts->invalidations),
        .pins = count_of(&counts->pins),
        .unpins = count_of(&counts->unpins),
        .pin_failures = count_of(&counts->pin_failures),
        .unpin_failures = count_of(&counts->unpin_failures),
        .expirations = count_of(&counts->expirations),
        .refusals = count_of(&counts->refusals),
        .pin_nanoseconds = (uint64_t)ticks_to_time(opened, count_of(&counts->pin_ticks)),
        .total_pinned_bytes = count_of(&counts->total_pinned_bytes),
        .peak_pinned_bytes = count_of(&counts->peak_pinned_bytes),
    };

    for (size_t reason = 0; reason < PINCACHE_UNCACHED_REASONS; reason++) {
        stats.uncached_by[reason] = count_of(&counts->uncached[reason]);
        stats.uncached += stats.uncached_by[reason];
    }
    return stats;
}

struct statistics_line statistics_line(const struct pincache_stats *stats, const struct settings *settings)
{
    struct statistics_line line;
    char rank[24] = "";

    if (log_rank() >= 0)
        snprintf(rank, sizeof(rank), " rank=%d", log_rank());
    snprintf(line.text, sizeof(line.text),
             "hits=%" PRIu64 " misses=%" PRIu64 " uncached=%" PRIu64 " merges=%" PRIu64 " evictions=%" PRIu64
             " invalidations=%" PRIu64 " pins=%" PRIu64 " unpins=%" PRIu64 " pin_failures=%" PRIu64
             " unpin_failures=%" PRIu64 " regions=%zu pinned_bytes=%zu hooks=%" PRIu64 " monitor=%s backend=%s"
             " expirations=%" PRIu64 " refusals=%" PRIu64 " pin_nanoseconds=%" PRIu64 " total_pinned_bytes=%" PRIu64
             " peak_pinned_bytes=%" PRIu64 " device_bytes=%zu pid=%d%s name=%s",
             stats->hits, stats->misses, stats->uncached, stats->merges, stats->evictions, stats->invalidations,
             stats->pins, stats->unpins, stats->pin_failures, stats->unpin_failures, stats->regions,
             stats->pinned_bytes, stats->hooks, environment_monitor_name(stats->monitor), settings->backend.name,
             stats->expirations, stats->refusals, stats->pin_nanoseconds, stats->total_pinned_bytes,
             stats->peak_pinned_bytes, stats->device_bytes, (int)getpid(), rank, settings->name);
    return line;
}
