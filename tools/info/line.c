#include "line.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "config/environment.h"
#include "json_reader.h"

enum { KEY_BYTES = 32 };

static bool is(const char *key, const char *name)
{
    return strcmp(key, name) == 0;
}

static uint64_t read_number_or_null(struct json_reader *reader)
{
    return json_accept(reader, "null") ? UINT64_MAX : json_read_number(reader);
}

static int reason_named(const char *name)
{
    for (int reason = REASON_MISS; snapshot_reason_name(reason); reason++)
        if (is(name, snapshot_reason_name(reason)))
            return reason;
    return REASON_UNKNOWN;
}

static void read_reasons(struct json_reader *reader, struct pincache_stats *stats)
{
    char key[KEY_BYTES];

    for (json_enter(reader, '{'); json_next_member(reader, key, sizeof(key));) {
        const int reason = reason_named(key);

        stats->uncached_by[reason == REASON_MISS ? REASON_UNKNOWN : reason] += json_read_number(reader);
    }
}

static struct hotspot read_hotspot(struct json_reader *reader)
{
    struct hotspot hotspot = {.reason = REASON_UNKNOWN};
    char key[KEY_BYTES], word[KEY_BYTES];

    for (json_enter(reader, '{'); json_next_member(reader, key, sizeof(key));) {
        if (is(key, "mapping")) {
            json_read_string(reader, hotspot.name, sizeof(hotspot.name));
        } else if (is(key, "reason")) {
            json_read_string(reader, word, sizeof(word));
            hotspot.reason = reason_named(word);
        } else if (is(key, "addr")) {
            json_read_string(reader, word, sizeof(word));
            hotspot.addr = strtoull(word, NULL, 16);
        } else if (is(key, "count")) {
            hotspot.count = json_read_number(reader);
        } else if (is(key, "nanoseconds")) {
            hotspot.pin_nanoseconds = json_read_number(reader);
        } else if (is(key, "length")) {
            hotspot.length = read_number_or_null(reader);
        } else {
            json_skip_value(reader);
        }
    }
    return hotspot;
}

static void read_hotspots(struct json_reader *reader, struct hotspots *table)
{
    for (json_enter(reader, '['); json_next_element(reader);) {
        const struct hotspot hotspot = read_hotspot(reader);

        hotspots_add(table, &hotspot);
    }
}

/* A monitor of a later release is left as AUTO. */
static void read_monitor(struct json_reader *reader, struct pincache_stats *stats)
{
    char word[KEY_BYTES];

    json_read_string(reader, word, sizeof(word));
    for (unsigned monitor = 0; monitor <= PINCACHE_MONITOR_WIDE; monitor++)
        if (is(word, environment_monitor_name(monitor)))
            stats->monitor = monitor;
}

/* If @key is a member of the statistics, read its value and return true. */
static bool read_stats_member(struct json_reader *reader, const char *key, struct pincache_stats *stats)
{
    const struct stats_member *member = stats_members;

    while (member->name && !is(key, member->name))
        member++;
    if (member->name)
        stats_member_set(stats, member, member->additive ? json_read_number(reader) : read_number_or_null(reader));
    else if (is(key, "uncached_by"))
        read_reasons(reader, stats);
    else if (is(key, "monitor"))
        read_monitor(reader, stats);
    else
        return false;
    return true;
}

/* If @key is one of the members that identify a cache and its line, read its value and return true. */
static bool read_identity_member(struct json_reader *reader, const char *key, struct snapshot *snapshot)
{
    if (is(key, "host"))
        json_read_string(reader, snapshot->host, sizeof(snapshot->host));
    else if (is(key, "name"))
        json_read_string(reader, snapshot->name, sizeof(snapshot->name));
    else if (is(key, "backend"))
        json_read_string(reader, snapshot->backend, sizeof(snapshot->backend));
    else if (is(key, "pid"))
        snapshot->pid = json_read_number(reader);
    else if (is(key, "rank"))
        snapshot->rank = json_accept(reader, "null") ? -1 : (int)(json_read_number(reader) & INT_MAX);
    else if (is(key, "cache"))
        snapshot->cache = json_read_number(reader);
    else if (is(key, "opened_us"))
        snapshot->opened_us = json_read_number(reader);
    else if (is(key, "elapsed_ms"))
        snapshot->elapsed_ms = json_read_number(reader);
    else if (is(key, "line"))
        snapshot->line = json_read_number(reader);
    else
        return false;
    return true;
}

/* Move @reader past one object, and return that object's format number, or 0 if it is not pincache's. */
static uint64_t read_format(struct json_reader *reader)
{
    char key[KEY_BYTES];
    uint64_t format = 0;
    bool ours = false;

    for (json_enter(reader, '{'); json_next_member(reader, key, sizeof(key));) {
        ours |= is(key, "pincache");
        if (is(key, "format"))
            format = json_read_number(reader);
        else
            json_skip_value(reader);
    }
    return ours && !reader->failed ? format : 0;
}

enum line_kind line_parse(const char **text, struct snapshot *snapshot)
{
    struct json_reader reader = {.at = *text}, ahead = reader;
    const uint64_t format = read_format(&ahead);
    char key[KEY_BYTES];

    if (!format)
        return LINE_OTHER;
    if (format > SNAPSHOT_FORMAT) {
        *text = ahead.at;
        return LINE_LATER;
    }
    *snapshot = (struct snapshot){.rank = -1};
    for (json_enter(&reader, '{'); json_next_member(&reader, key, sizeof(key));) {
        if (is(key, "mappings"))
            read_hotspots(&reader, &snapshot->hotspots);
        else if (is(key, "final"))
            snapshot->final = !json_accept(&reader, "false") && json_accept(&reader, "true");
        else if (!read_stats_member(&reader, key, &snapshot->stats) && !read_identity_member(&reader, key, snapshot))
            json_skip_value(&reader);
    }
    if (reader.failed || !snapshot->line)
        return LINE_OTHER;
    *text = reader.at;
    return LINE_OURS;
}
