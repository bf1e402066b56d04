#include "config/hotspots.h"

#include <stdbool.h>
#include <string.h>

/* The entry with the name and reason of @uses, or else a free or replaced entry, whose count and time are 0. */
static struct hotspot *entry_for(struct hotspots *table, const struct hotspot *uses)
{
    struct hotspot *lightest = table->entries;

    for (struct hotspot *entry = table->entries; entry < table->entries + table->used; entry++) {
        if (entry->reason == uses->reason && strcmp(entry->name, uses->name) == 0)
            return entry;
        if (entry->weight < lightest->weight)
            lightest = entry;
    }
    if (table->used < HOTSPOTS)
        return &table->entries[table->used++];
    lightest->count = lightest->pin_nanoseconds = 0;
    return lightest;
}

const struct hotspot *hotspots_add(struct hotspots *table, const struct hotspot *uses)
{
    struct hotspot *const entry = entry_for(table, uses), sum = *uses;

    sum.count += entry->count;
    sum.pin_nanoseconds += entry->pin_nanoseconds;
    sum.weight = entry->weight + uses->count;
    *entry = sum;
    return entry;
}

const struct hotspot *hotspots_find(const struct hotspots *table, uintptr_t addr, int reason)
{
    for (const struct hotspot *entry = table->entries; entry < table->entries + table->used; entry++)
        if (entry->reason == reason && entry->start <= addr && addr < entry->end)
            return entry;
    return NULL;
}

static bool is_worse(const struct hotspot *one, const struct hotspot *other)
{
    return one->pin_nanoseconds != other->pin_nanoseconds ? one->pin_nanoseconds > other->pin_nanoseconds
                                                          : one->count > other->count;
}

/* An insertion sort, as qsort() may call malloc. */
void hotspots_sort(struct hotspots *table)
{
    for (size_t i = 1; i < table->used; i++) {
        const struct hotspot moved = table->entries[i];
        size_t place = i;

        for (; place > 0 && is_worse(&moved, &table->entries[place - 1]); place--)
            table->entries[place] = table->entries[place - 1];
        table->entries[place] = moved;
    }
}
