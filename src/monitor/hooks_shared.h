/*
 * The state that libpincache-hooks shares with the library. The hooks have two uses, which are attached separately.
 *
 * - Under the kernel monitor, they wrap the calls that hand memory out, so that most hits need no probe (validation.h).
 * - As a monitor, they wrap the calls that give memory up, and tell the caches before each call runs (hooks.h).
 */
#ifndef MONITOR_HOOKS_SHARED_H
#define MONITOR_HOOKS_SHARED_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "monitor/event.h"

/* The table of validated pages is direct-mapped, with one byte for each page. */
enum { VALIDATION_PAGE_BITS = 12, VALIDATION_PAGE = 1 << VALIDATION_PAGE_BITS, VALIDATION_ENTRIES = 1 << 16 };

enum page_state {
    PAGE_UNKNOWN,
    PAGE_CHECKING, /* a probe is under way; it validates the page only if the entry still says this afterwards */
    PAGE_VALIDATED,
};

static inline unsigned validation_index(uintptr_t addr)
{
    return (addr >> VALIDATION_PAGE_BITS) % VALIDATION_ENTRIES;
}

/*
 * The filter lets free skip the caches when no region was made for a block's bytes. It is a direct-mapped counting
 * filter, with one word for each granule, or 64 KiB, of addresses. It has false positives, which cost a search of the
 * caches, and no false negatives.
 */
enum { FILTER_GRANULE_BITS = 16, FILTER_ENTRIES = 1 << 18 };

struct filter_entry {
    uint32_t ranges;      /* how many watched ranges touch a granule of this entry */
    uint16_t first, last; /* offsets in the granule that enclose them all; never narrowed until `ranges` is 0 */
};

union filter_word {
    uint64_t bits;
    struct filter_entry entry;
};

static inline unsigned filter_index(uintptr_t granule)
{
    return granule % FILTER_ENTRIES;
}

/* The part of [first, last] that lies in @granule, which it touches. */
static inline struct filter_entry filter_part(uintptr_t granule, uintptr_t first, uintptr_t last)
{
    return (struct filter_entry){
        .ranges = 1,
        .first = granule == first >> FILTER_GRANULE_BITS ? (uint16_t)first : 0,
        .last = granule == last >> FILTER_GRANULE_BITS ? (uint16_t)last : UINT16_MAX,
    };
}

/* What the wrappers call before memory is given up. Each function obeys the rules for a monitor_listener. */
struct hooks_monitor {
    _Atomic uint64_t *filter; /* FILTER_ENTRIES of union filter_word */
    monitor_listener *listener;
    /* Invalidate every mapping of the file with this inode number, or of all files for ANY_FILE. */
    void (*lose_file)(uint64_t inode);
    /* Invalidate every mapping of each file that is mapped somewhere in [first, last]. */
    void (*lose_files_at)(uintptr_t first, uintptr_t last);
    /* Invalidate what is left of the System V segment that was attached at @addr. */
    void (*lose_segment)(uintptr_t addr);
};

#define ANY_FILE UINT64_MAX

/* Each kind of wrapper sets its bit in a thread-local word, so that the library can test that its calls reach it. */
enum wrapper {
    WRAPPER_ALLOCATE = 1, /* a block of more than a page was allocated, with validation attached */
    WRAPPER_FREE = 2,     /* a freed block matched the filter */
    WRAPPER_MAPPING = 4,
    WRAPPER_THREAD = 8,
};

struct hooks_shared {
    /* One pointer for each use. A copy of the library stores its own there to attach, and NULL to detach. */
    _Atomic(monitor_listener *) *validating;
    _Atomic(const struct hooks_monitor *) *monitor;
    _Atomic uint8_t *pages;             /* VALIDATION_ENTRIES of enum page_state */
    unsigned (*wrappers_reached)(void); /* returns and clears this thread's bits of enum wrapper */
    /*
     * Have free consult `monitor`, or only pass its call on. Returns false if the allocator cannot tell the size of a
     * block. Only the copy of the library that has set `monitor` may call this.
     */
    bool (*watch_frees)(bool on);
};

/*
 * The hooks export their struct hooks_shared under this name. Raise the number with any change to the types or
 * constants in this file, so that libraries which do not match ignore each other.
 */
#define HOOKS_SHARED pincache_hooks_shared_3

#endif
