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
#include <pincache/pincache.h>
#include <string.h>
#include <sys/mman.h>

#include "base/compiler.h"
#include "base/torture.h"
#include "monitor/extents.h"
#include "monitor/state.h"
#include "monitor/uffd.h"
#include "monitor/unwatchable.h"

/* The caller's own pages stay put, but the rest of their mapping may change before it is registered. */
enum { TRIES = 3 };

struct descriptor monitor_maps = {.fd = -1};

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
            return (struct survey){.verdict = reason, .range = mapping_range(mapping)};
        if (!extents_admit(mapping_range(mapping)))
            return (struct survey){.verdict = PINCACHE_UNCACHED_BUDGET, .range = mapping_range(mapping)};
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
            extents_learn(mapping_range(&cursor.at), sequence);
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

static int watch_mappings(struct range pages, uintptr_t last)
{
    const int maps = descriptor_verify(&monitor_maps);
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

        const int uffd = descriptor_verify(&monitor_uffd);
        if (uffd < 0)
            return PINCACHE_UNCACHED_REFUSED;
        if (watch_surveyed(uffd, maps, &found, pages))
            return MONITOR_WATCHING;
        found.verdict = PINCACHE_UNCACHED_REFUSED;
        if (found.range.start == before.start && found.range.end == before.end)
            break;
    }
    if (maps < 0)
        unwatchable_remember(found.range, found.verdict);
    return found.verdict;
}

/* The whole pages under [first, last], but for the last of the address space, which is never the program's. */
static struct range pages_under(uintptr_t first, uintptr_t last)
{
    const uintptr_t mask = page_size() - 1;

    return (struct range){first & ~mask, MIN(last | mask, UINTPTR_MAX - mask - 1) + 1};
}

void monitor_forget(uintptr_t first, uintptr_t last)
{
    if (extents_begun())
        extents_forget(pages_under(first, last));
}

/* The checks come first, or the event that ends an extent could be delivered between the two, and go unseen. */
static bool is_known(uintptr_t first, uintptr_t last, struct range pages)
{
    struct wait wait = monitor_wait();

    /* Waiting for another thread's unmap is dearer than a query, and cheaper than a scan. */
    while (!no_event_pending(first, last - first + 1, pages.start, pages.end - 1))
        if (descriptor_number(&monitor_maps) >= 0 || !monitor_await(&wait))
            return false;
    return extents_cover(pages);
}

int monitor_watch(uintptr_t first, uintptr_t last)
{
    const struct range pages = pages_under(first, last);

    if (last >= pages.end)
        return PINCACHE_UNCACHED_UNREADABLE;
    validation_recheck();
    if (descriptor_number(&monitor_uffd) < 0)
        return PINCACHE_UNCACHED_REFUSED;
    /* The first test only spares the probe where it could not help. */
    if (extents_cover(pages) && is_known(first, last, pages))
        return MONITOR_WATCHING;
    return watch_mappings(pages, last);
}
