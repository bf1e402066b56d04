/*
 * The mappings that miss most, in a table of fixed size: the Space-Saving algorithm for heavy hitters.
 *
 * An entry has both a count and a weight. When the table is full, a new entry replaces the one of least weight and
 * inherits that weight, so an entry that has more than 1/HOTSPOTS of all uses is never replaced. The count is not
 * inherited: it covers only the uses since the entry was made, and so is never too high.
 */
#ifndef CONFIG_HOTSPOTS_H
#define CONFIG_HOTSPOTS_H

#include <stddef.h>
#include <stdint.h>

enum { HOTSPOTS = 32, HOTSPOT_NAME_BYTES = 160 };

/* In place of an enum pincache_uncached_reason, for a miss whose region is cached. */
#define REASON_MISS (-1)

/* The acquires that went to the backend for one reason, in all mappings of one name. */
struct hotspot {
    char name[HOTSPOT_NAME_BYTES];
    int reason;
    uint64_t count, pin_nanoseconds;
    uint64_t addr, length; /* of the last request */
    uintptr_t start, end;  /* of the mapping that held it */
    uint64_t weight;
};

/* A zeroed table is empty. */
struct hotspots {
    size_t used;
    struct hotspot entries[HOTSPOTS];
};

/* Add @uses to the entry with the same name and reason, and return that entry. */
const struct hotspot *hotspots_add(struct hotspots *table, const struct hotspot *uses);

/* An entry for @reason whose [start, end) holds @addr, or NULL. */
const struct hotspot *hotspots_find(const struct hotspots *table, uintptr_t addr, int reason);

/* Sort by the time spent pinning, and then by count, the greatest first. */
void hotspots_sort(struct hotspots *table);

#endif
