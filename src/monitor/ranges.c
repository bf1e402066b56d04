#include "monitor/ranges.h"

#include <string.h>

#include "base/sanitizer.h"

size_t ranges_first_after(const struct ranges *set, uintptr_t addr)
{
    size_t low = 0, high = set->count;

    while (low < high) {
        const size_t middle = low + (high - low) / 2;

        if (set->at[middle].end <= addr)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

bool ranges_cover(const struct ranges *set, struct range range)
{
    for (size_t i = ranges_first_after(set, range.start); i < set->count && set->at[i].start <= range.start; i++) {
        range.start = set->at[i].end;
        if (range.start >= range.end)
            return true;
    }
    return false;
}

bool ranges_overlap(const struct ranges *set, struct range range)
{
    const size_t i = ranges_first_after(set, range.start);

    return i < set->count && set->at[i].start < range.end;
}

/* Move the entries from index @from onward to index @to. */
static void shift(struct ranges *set, size_t from, size_t to)
{
    /* A program's TSan intercepts memmove(), but cannot see the lock in a library that was built without TSan. */
    tsan_ignore_begin();
    memmove(&set->at[to], &set->at[from], (set->count - from) * sizeof(set->at[0]));
    tsan_ignore_end();
    set->count = set->count - from + to;
}

void ranges_remove(struct ranges *set, struct range range)
{
    const size_t first = ranges_first_after(set, range.start);
    size_t past = first, kept = 0;
    struct range rest[2];

    while (past < set->count && set->at[past].start < range.end)
        past++;
    if (past == first)
        return;
    if (set->at[first].start < range.start)
        rest[kept++] = (struct range){set->at[first].start, range.start};
    if (set->at[past - 1].end > range.end && set->count - (past - first) + kept < set->capacity)
        rest[kept++] = (struct range){range.end, set->at[past - 1].end};
    shift(set, past, first + kept);
    if (kept) {
        set->at[first] = rest[0];
        set->at[first + kept - 1] = rest[kept - 1];
    }
}

bool ranges_add(struct ranges *set, struct range range)
{
    ranges_remove(set, range);
    if (set->count == set->capacity)
        return false;

    const size_t i = ranges_first_after(set, range.start);
    shift(set, i, i + 1);
    set->at[i] = range;
    return true;
}
