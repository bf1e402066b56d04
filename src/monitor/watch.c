/*
 * Only private anonymous memory is watched: other kinds can lose their pages with no event, through another process or
 * through the file. And only whole mappings, as splitting one would break the host's mremap and its huge pages.
 */
#include "monitor/watch.h"

#include "monitor/maps.h"
#include "monitor/uffd.h"
#include "monitor/unwatchable.h"

/* The caller's own pages stay put, but the rest of their mapping may change before it is registered. */
enum { TRIES = 3 };

enum verdict { UNDECIDED, ANONYMOUS, FILE_BACKED, UNMAPPED };

/* Grows over the adjoining anonymous mappings under a range. */
struct extent {
    uintptr_t start, end; /* both begin as the start of the range */
    uintptr_t wanted_end;
    bool scanned;
};

/* Take the next mapping, in order of address. */
static enum verdict extend(struct extent *extent, const struct mapping *mapping)
{
    if (mapping->end <= extent->end)
        return UNDECIDED;
    if (mapping->start > extent->end)
        return UNMAPPED;
    if (mapping->kind != MAPPING_ANONYMOUS)
        return FILE_BACKED;
    extent->start = mapping->start < extent->start ? mapping->start : extent->start;
    extent->end = mapping->end;
    return extent->end >= extent->wanted_end ? ANONYMOUS : UNDECIDED;
}

static enum verdict extend_by_scan(struct extent *extent)
{
    enum verdict verdict = UNDECIDED;
    struct maps_reader reader;
    struct mapping mapping;

    extent->scanned = true;
    if (unwatchable_known(extent->end, extent->wanted_end) || !maps_begin(&reader))
        return UNDECIDED;
    while (verdict == UNDECIDED && maps_next(&reader, &mapping))
        verdict = extend(extent, &mapping);
    maps_end(&reader);
    if (verdict == FILE_BACKED)
        unwatchable_learn_files();
    return verdict;
}

static bool find_extent(int maps, struct extent *extent)
{
    enum verdict verdict = UNDECIDED;

    while (verdict == UNDECIDED) {
        struct mapping mapping;
        const int error = maps_query(maps, extent->end, &mapping);

        if (error)
            return error == -ENOTTY && extend_by_scan(extent) == ANONYMOUS;
        verdict = extend(extent, &mapping);
    }
    return verdict == ANONYMOUS;
}

bool watch_mappings(int uffd, int maps, uintptr_t start, uintptr_t end)
{
    struct extent extent = {0};

    for (unsigned tries = 0; tries < TRIES; tries++) {
        const struct extent before = extent;

        extent = (struct extent){start, start, end, false};
        if (!find_extent(maps, &extent))
            return false;
        if (uffd_register(uffd, extent.start, extent.end) == 0)
            return true;
        if (extent.start == before.start && extent.end == before.end)
            break;
    }
    if (extent.scanned)
        unwatchable_learn_refusal(extent.start, extent.end);
    return false;
}
