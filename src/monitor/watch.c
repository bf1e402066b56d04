/*
 * Whole mappings are watched, as splitting one would break the program's mremap and its huge pages.
 *
 * The kernel never joins a watched mapping to an unwatched one, and once the newer of the two has been touched it
 * cannot join them later either. A heap that is watched as it grows would thus gain a mapping at each step, until the
 * process reached vm.max_map_count. So the place where a heap will grow is kept in the same state as its growth:
 *
 * - A heap that grows by mprotect has an inaccessible reserve above it. The reserve is watched too.
 * - The brk heap grows by unwatched memory. Its last page is left unwatched, and the next miss moves that boundary.
 * - Separate mmaps have no such cure, and are held to a budget.
 */
#include "monitor/watch.h"

#include <pincache/pincache.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

#include "base/compiler.h"
#include "base/torture.h"
#include "base/wait.h"
#include "monitor/event.h"
#include "monitor/extents.h"
#include "monitor/uffd.h"
#include "monitor/unwatchable.h"

/* The caller's own pages stay put, but the rest of their mapping may change before it is registered. */
enum { TRIES = 3 };

/* The last byte of the newest buffer that was left uncached for lying in the last page of the brk heap. */
static _Atomic uintptr_t heap_top_use;

/* Looks up addresses in rising order. Where the kernel answers no query, they share one scan. */
struct cursor {
    int maps;
    bool scanning;
    struct mapping at;
    struct maps_reader reader;
};

static void cursor_begin(struct cursor *cursor, int maps)
{
    cursor->maps = maps;
    cursor->scanning = false;
    cursor->at = (struct mapping){0};
}

static void cursor_end(const struct cursor *cursor)
{
    if (cursor->scanning)
        maps_end(&cursor->reader);
}

/* Move to the mapping at @addr. Returns 0, -ENOENT if there is none, or -EIO if /proc cannot be read. */
static int cursor_seek(struct cursor *cursor, uintptr_t addr)
{
    if (!cursor->scanning) {
        const int error = cursor->maps < 0 ? -ENOTTY : maps_query(cursor->maps, addr, &cursor->at);

        if (error != -ENOTTY)
            return error;
        cursor->scanning = maps_begin(&cursor->reader);
        if (!cursor->scanning)
            return -EIO;
    }
    while (cursor->at.end <= addr)
        if (!maps_next(&cursor->reader, &cursor->at))
            return -ENOENT;
    return cursor->at.start <= addr ? 0 : -ENOENT;
}

static struct range range_of(const struct mapping *mapping)
{
    return (struct range){mapping->start, mapping->end};
}

static uintptr_t page_size(void)
{
    return (uintptr_t)getpagesize();
}

/* What a look-up found under the caller's pages. */
struct survey {
    int verdict;          /* MONITOR_WATCHING, or the reason against it */
    struct range range;   /* to register, or that the reason applies to */
    struct range reserve; /* adjoins it from above, or is empty */
    bool ends_heap;
};

static bool may_be_a_heap(const struct mapping *mapping)
{
    return mapping->kind == MAPPING_ANONYMOUS && mapping->protection & PROT_WRITE;
}

/* The kernel does not say whether it came from the same mmap as the heap below it, or is somebody else's. */
static bool is_reserve(const struct mapping *mapping)
{
    return mapping->kind == MAPPING_ANONYMOUS && !mapping->protection;
}

static struct survey survey_with(struct cursor *cursor, struct range pages)
{
    const struct mapping *const mapping = &cursor->at;
    struct survey found = {MONITOR_WATCHING, {pages.start, pages.start}, {0, 0}, false};

    while (found.range.end < pages.end) {
        const int error = cursor_seek(cursor, found.range.end);

        if (error)
            return (struct survey){.verdict =
                                       error == -ENOENT ? PINCACHE_UNCACHED_UNREADABLE : PINCACHE_UNCACHED_REFUSED,
                                   .range = {found.range.end, found.range.end + page_size()}};
        const int reason = unwatchable_reason(mapping);
        if (reason != MONITOR_WATCHING)
            return (struct survey){.verdict = reason, .range = range_of(mapping)};
        if (!extents_admit(range_of(mapping)))
            return (struct survey){.verdict = PINCACHE_UNCACHED_BUDGET, .range = range_of(mapping)};
        found.range = (struct range){MIN(found.range.start, mapping->start), mapping->end};
    }
    if (strcmp(mapping->name, "[heap]") == 0)
        found.ends_heap = mapping->end >= (uintptr_t)syscall(SYS_brk, 0L);
    else if (may_be_a_heap(mapping) && cursor_seek(cursor, found.range.end) == 0 && is_reserve(mapping))
        found.reserve = (struct range){found.range.end, mapping->end};
    return found;
}

static struct survey survey(int maps, struct range pages)
{
    struct cursor cursor;

    cursor_begin(&cursor, maps);
    const struct survey found = survey_with(&cursor, pages);
    cursor_end(&cursor);
    return found;
}

/* New blocks come at rising addresses. So a buffer in the last page that ends no higher than the last one is reused. */
static bool is_used_again(uintptr_t last)
{
    const uintptr_t before = atomic_exchange_explicit(&heap_top_use, last, memory_order_relaxed);

    return last <= before && before - last < page_size();
}

/*
 * Registration succeeds across a hole, and the mapping may have changed since the survey. So only a second look-up
 * tells what is watched: a mapping that holds some of the caller's pages, as the kernel watches all of one or none.
 */
static void learn_extents(int maps, struct range pages, uint64_t sequence)
{
    struct cursor cursor;

    cursor_begin(&cursor, maps);
    for (uintptr_t addr = pages.start; addr < pages.end && cursor_seek(&cursor, addr) == 0; addr = cursor.at.end) {
        WEAK_POINT("before-learn");
        if (unwatchable_reason(&cursor.at) == MONITOR_WATCHING)
            extents_learn(range_of(&cursor.at), sequence);
    }
    cursor_end(&cursor);
}

/* Returns false if the kernel refuses the survey's range. It may refuse the reserve, which is then left as it is. */
static bool watch_surveyed(int uffd, int maps, const struct survey *found, struct range pages)
{
    const uint64_t sequence = extents_begin();

    WEAK_POINT("before-register");
    if (uffd_register(uffd, found->range))
        return false;
    learn_extents(maps, pages, sequence);
    if (found->reserve.end && extents_admit(found->reserve) && uffd_register(uffd, found->reserve) == 0)
        extents_count(found->reserve);
    return true;
}

int watch_mappings(struct descriptor *uffd, int maps, struct range pages, uintptr_t last)
{
    const int recalled = maps < 0 ? unwatchable_recall(pages) : MONITOR_WATCHING;
    struct survey found = {0};

    if (recalled != MONITOR_WATCHING)
        return recalled;
    for (unsigned tries = 0; tries < TRIES; tries++) {
        const struct range before = found.range;

        found = survey(maps, pages);
        if (found.verdict != MONITOR_WATCHING)
            break;
        if (found.ends_heap && pages.end < found.range.end)
            found.range.end -= page_size();
        else if (found.ends_heap && !is_used_again(last))
            return PINCACHE_UNCACHED_HEAP_END;
        if (descriptor_verify(uffd) < 0)
            return PINCACHE_UNCACHED_REFUSED;
        if (watch_surveyed(descriptor_number(uffd), maps, &found, pages))
            return MONITOR_WATCHING;
        found.verdict = PINCACHE_UNCACHED_REFUSED;
        if (found.range.start == before.start && found.range.end == before.end)
            break;
    }
    if (maps < 0)
        unwatchable_remember(found.range, found.verdict);
    return found.verdict;
}

/* One pass over the kernel's list, which alone has the mappings that moved or grew. Returns whether it found any. */
static bool unregister_listed(int uffd)
{
    struct maps_reader reader;
    struct mapping mapping;
    bool any = false;

    if (!maps_begin_registered(&reader))
        return false;
    /* Older kernels let us unregister another userfaultfd's mapping. None lets us register it. */
    while (maps_next_registered(&reader, &mapping))
        if (uffd_register(uffd, range_of(&mapping)) == 0)
            any |= uffd_unregister(uffd, range_of(&mapping)) == 0;
    maps_end(&reader);
    return any;
}

void unwatch_all(int uffd)
{
    struct wait overall = wait_for(5 * SECOND);
    struct uffd_msg event;

    /*
     * A mapping may grow or move behind a pass. A move stays in flight until its event is read, which no pass does. So
     * nothing is left after a pass that finds nothing, and at whose end nothing is in flight.
     */
    while (unregister_listed(uffd) || uffd_probe(uffd) == UFFD_IN_FLIGHT) {
        for (struct wait wait = wait_for(10 * MILLISECOND); uffd_probe(uffd) == UFFD_IN_FLIGHT && wait_pause(&wait);)
            uffd_read(uffd, &event);
        if (!wait_pause(&overall))
            return;
    }
}
