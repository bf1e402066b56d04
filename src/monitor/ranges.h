/* A set of address ranges that do not overlap, as a sorted array of fixed capacity. The caller serialises all calls. */
#ifndef MONITOR_RANGES_H
#define MONITOR_RANGES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* [start, end) */
struct range {
    uintptr_t start, end;
};

struct ranges {
    struct range *at;
    size_t count, capacity;
};

static inline bool range_overlaps(struct range a, struct range b)
{
    return a.start < b.end && b.start < a.end;
}

/* The index of the first entry that ends after @addr, or the count if there is none. */
size_t ranges_first_after(const struct ranges *set, uintptr_t addr);

/* Whether every address of @range is in the set. */
bool ranges_cover(const struct ranges *set, struct range range);

/* Whether any address of @range is in the set. */
bool ranges_overlap(const struct ranges *set, struct range range);

/* Remove @range. If that splits an entry and the set is full, the upper part of the entry is dropped too. */
void ranges_remove(struct ranges *set, struct range range);

/* Add @range as one entry, replacing what it overlaps and joining no neighbour. Returns false if the set is full. */
bool ranges_add(struct ranges *set, struct range range);

#endif
