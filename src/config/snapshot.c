#include "config/snapshot.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "base/compiler.h"
#include "config/environment.h"

_Static_assert(sizeof(size_t) == sizeof(uint64_t), "every number of struct pincache_stats has 64 bits");

#define MEMBER(name) #name, offsetof(struct pincache_stats, name)

const struct stats_member stats_members[] = {
    {MEMBER(hits), true},
    {MEMBER(misses), true},
    {MEMBER(uncached), true},
    {MEMBER(merges), true},
    {MEMBER(evictions), true},
    {MEMBER(invalidations), true},
    {MEMBER(expirations), true},
    {MEMBER(refusals), true},
    {MEMBER(pins), true},
    {MEMBER(unpins), true},
    {MEMBER(pin_failures), true},
    {MEMBER(unpin_failures), true},
    {MEMBER(pin_nanoseconds), true},
    {MEMBER(regions), true},
    {MEMBER(pinned_bytes), true},
    {MEMBER(device_bytes), true},
    {MEMBER(total_pinned_bytes), true},
    {MEMBER(peak_pinned_bytes), false},
    {MEMBER(max_bytes), false},
    {MEMBER(max_regions), false},
    {MEMBER(max_device_bytes), false},
    {MEMBER(max_idle_ms), false},
    {MEMBER(hooks), false},
    {NULL, 0, false},
};

uint64_t stats_member_get(const struct pincache_stats *stats, const struct stats_member *member)
{
    uint64_t value;

    memcpy(&value, (const char *)stats + member->offset, sizeof(value));
    return value;
}

void stats_member_set(struct pincache_stats *stats, const struct stats_member *member, uint64_t value)
{
    memcpy((char *)stats + member->offset, &value, sizeof(value));
}

const char *snapshot_reason_name(int reason)
{
    static const char *const names[PINCACHE_UNCACHED_REASONS] = {
        [PINCACHE_UNCACHED_ASKED] = "asked",           [PINCACHE_UNCACHED_OFF] = "off",
        [PINCACHE_UNCACHED_SHARED] = "shared",         [PINCACHE_UNCACHED_FILE] = "file",
        [PINCACHE_UNCACHED_UNREADABLE] = "unreadable", [PINCACHE_UNCACHED_REFUSED] = "refused",
        [PINCACHE_UNCACHED_BUDGET] = "budget",         [PINCACHE_UNCACHED_BUSY] = "busy",
        [PINCACHE_UNCACHED_TOO_LONG] = "too_long",     [PINCACHE_UNCACHED_HEAP_END] = "heap_end",
    };

    return reason == REASON_MISS ? "miss" : (unsigned)reason < ARRAY_SIZE(names) ? names[reason] : NULL;
}

/* This and append_string() begin with a comma, so cannot write an object's first member. UINT64_MAX becomes null. */
static void append_number(struct json_text *line, const char *name, uint64_t value)
{
    if (value == UINT64_MAX)
        json_append(line, ",\"%s\":null", name);
    else
        json_append(line, ",\"%s\":%" PRIu64, name, value);
}

static void append_string(struct json_text *line, const char *name, const char *value)
{
    json_append(line, ",\"%s\":", name);
    json_append_string(line, value);
}

static void append_stats(struct json_text *line, struct pincache_stats stats)
{
    if (stats.max_idle_ms == UINT_MAX)
        stats.max_idle_ms = UINT64_MAX;
    append_string(line, "monitor", environment_monitor_name(stats.monitor));
    for (const struct stats_member *member = stats_members; member->name; member++)
        append_number(line, member->name, stats_member_get(&stats, member));
    json_append(line, ",\"uncached_by\":{");
    for (int reason = 0; snapshot_reason_name(reason); reason++)
        json_append(line, "%s\"%s\":%" PRIu64, reason ? "," : "", snapshot_reason_name(reason),
                    stats.uncached_by[reason]);
    json_append(line, "}");
}

static void append_hotspots(struct json_text *line, const struct hotspots *table)
{
    json_append(line, ",\"mappings\":[");
    for (size_t i = 0; i < MIN(table->used, SNAPSHOT_HOTSPOTS); i++) {
        const struct hotspot *const hotspot = &table->entries[i];

        json_append(line, "%s{\"mapping\":", i ? "," : "");
        json_append_string(line, hotspot->name);
        append_string(line, "reason", snapshot_reason_name(hotspot->reason) ?: "unknown");
        append_number(line, "count", hotspot->count);
        append_number(line, "nanoseconds", hotspot->pin_nanoseconds);
        json_append(line, ",\"addr\":\"0x%" PRIx64 "\"", hotspot->addr);
        append_number(line, "length", hotspot->length);
        json_append(line, "}");
    }
    json_append(line, "]");
}

void snapshot_format(const struct snapshot *snapshot, struct json_text *line)
{
    json_append(line, SNAPSHOT_OPENING "%d", SNAPSHOT_FORMAT);
    append_string(line, "pincache", PINCACHE_VERSION_STRING);
    append_string(line, "host", snapshot->host);
    append_number(line, "pid", snapshot->pid);
    append_number(line, "rank", snapshot->rank < 0 ? UINT64_MAX : (uint64_t)snapshot->rank);
    append_number(line, "cache", snapshot->cache);
    append_string(line, "name", snapshot->name);
    append_string(line, "backend", snapshot->backend);
    append_number(line, "opened_us", snapshot->opened_us);
    append_number(line, "elapsed_ms", snapshot->elapsed_ms);
    append_number(line, "line", snapshot->line);
    json_append(line, ",\"final\":%s", snapshot->final ? "true" : "false");
    append_stats(line, snapshot->stats);
    append_hotspots(line, &snapshot->hotspots);
    json_append(line, "}\n");
}
