/* What one cache has done so far, which is one line of a statistics file. docs/statistics.md defines the format. */
#ifndef CONFIG_SNAPSHOT_H
#define CONFIG_SNAPSHOT_H

#include <pincache/pincache.h>
#include <stdbool.h>

#include "config/hotspots.h"
#include "config/json.h"

/* Raise this when a member changes its meaning, but not when one is added. */
enum { SNAPSHOT_FORMAT = 1 };

/* Every line begins with this. A string has its quotes escaped, so these bytes appear nowhere else in a line. */
#define SNAPSHOT_OPENING "{\"format\":"

enum {
    SNAPSHOT_NAME_BYTES = 72,
    SNAPSHOT_HOTSPOTS = 8, /* how many a line lists */
    SNAPSHOT_LINE_BYTES = 4096 + SNAPSHOT_HOTSPOTS * (256 + JSON_EXPANSION * HOTSPOT_NAME_BYTES),
};

struct snapshot {
    /* Together, host, pid, cache (a serial number) and opened_us identify a cache, even across jobs. */
    char host[SNAPSHOT_NAME_BYTES];
    uint64_t pid, cache, opened_us;
    int rank; /* -1 without a launcher */
    char name[SNAPSHOT_NAME_BYTES], backend[SNAPSHOT_NAME_BYTES];
    uint64_t line, elapsed_ms;
    bool final;
    struct pincache_stats stats;
    struct hotspots hotspots;
};

/* Describes one number of struct pincache_stats, for code that loops over them all. */
struct stats_member {
    const char *name;
    size_t offset;
    bool additive; /* false for limits, peaks and flags, whose sum over caches would mean nothing */
};

/* Ends with a NULL name. */
extern const struct stats_member stats_members[];

uint64_t stats_member_get(const struct pincache_stats *stats, const struct stats_member *member);
void stats_member_set(struct pincache_stats *stats, const struct stats_member *member, uint64_t value);

/* The word for REASON_MISS or an enum pincache_uncached_reason, or NULL if no reason has that number. */
const char *snapshot_reason_name(int reason);

/* Append the line, with its newline. The hotspots must be sorted. */
void snapshot_format(const struct snapshot *snapshot, struct json_text *line);

#endif
