/*
 * A miss under the kernel monitor: look up the mappings under the request, and register them with the userfaultfd.
 *
 * We register whole mappings. Registering a part would split the mapping, which breaks the program's mremap of it and
 * its huge pages.
 *
 * The kernel never joins a watched mapping to an unwatched one. Nor can it join them once both are watched, if the
 * newer one has been touched by then. So a heap that is watched as it grows would gain a mapping at each step, until
 * the process reached vm.max_map_count. To prevent that, a heap's end and its growth are both watched, or neither is:
 *
 * - A heap that grows by mprotect has an inaccessible reserve above it. We watch the reserve too.
 * - The brk heap grows by unwatched memory, so we leave its last page unwatched. A later miss moves that boundary up.
 * - Nothing can keep separate mmaps joined, so we watch only a limited number of mappings: the budget.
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

/* The request's pages stay mapped, but the rest of their mapping may change between its look-up and registration. */
enum { TRIES = 3 };

struct descriptor monitor_maps = {.fd = -1};

/* The last byte of the newest buffer that was left uncached for lying in the last page of the brk heap. */
static _Atomic uintptr_t heap_end_use;

/* Looks up mappings at rising addresses: by a query for each, or on older kernels by one scan of the list for all. */
struct cursor {
    int maps; /* for maps_query(), or -1 */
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

/* What a look-up found under the request's pages. */
struct survey {
    int verdict;          /* MONITOR_WATCHING, or an enum pincache_uncached_reason */
    struct range range;   /* the mappings to register, or else the range that cannot be watched */
    struct range reserve; /* the reserve directly above the range, or empty */
    bool ends_heap;       /* the range ends where the brk heap does */
};

static bool may_be_a_heap(const struct mapping *mapping)
{
    return mapping->kind == MAPPING_ANONYMOUS && mapping->protection & PROT_WRITE;
}

/* A guess: the kernel does not say whether an inaccessible mapping came from the same mmap as the one below it. */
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

/*
 * Whether the buffer that ends at @last, in the last page of the brk heap, seems to have been used before. A growing
 * heap hands out rising addresses, so a buffer that ends no higher than the previous one is taken for a reused one.
 */
static bool is_used_again(uintptr_t last)
{
    const uintptr_t before = atomic_exchange_explicit(&heap_end_use, last, memory_order_relaxed);

    return last <= before && before - last < page_size();
}

/*
 * Look the mappings up a second time, to learn what the registration has really covered. A mapping may have changed
 * since the survey, and registration succeeds across holes. The request's pages are certainly watched, and the kernel
 * watches all of a mapping or none of it, so each mapping that holds some of those pages is watched whole.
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

/* Register what the survey found. Returns false if the kernel refuses the range. A refused reserve stays unwatched. */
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

/* Watch the mappings under @pages, for a request whose last byte is @last. Returns as monitor_watch() does. */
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
        /* If the kernel has refused the same range twice, the cause is not a mapping that changed under us. */
        if (found.range.start == before.start && found.range.end == before.end)
            break;
    }
    if (maps < 0)
        unwatchable_remember(found.range, found.verdict);
    return found.verdict;
}

/* [first, last] rounded out to pages. The top page of the address space is left out, so that the end cannot wrap. */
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

/*
 * Whether the known extents prove that @pages are watched. The check for events must come first. Otherwise we could
 * read an extent, the monitor's thread could deliver the unmap that ends it, and the check would then pass.
 */
static bool is_known(uintptr_t first, uintptr_t last, struct range pages)
{
    struct wait wait = monitor_wait();

    /* Waiting for another thread's unmap costs more than a query, but less than a scan. So wait only to save a scan. */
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
    /* is_known() reads the extents again. Reading them here first saves its probe when they do not cover the pages. */
    if (extents_cover(pages) && is_known(first, last, pages))
        return MONITOR_WATCHING;
    return watch_mappings(pages, last);
}
