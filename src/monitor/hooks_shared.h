/*
 * The state that libpincache-hooks shares with the library. The hooks have two uses, which are attached separately.
 *
 * - Under the kernel monitor, they wrap the calls that hand memory out, and spare most hits the probe (validation.h).
 * - As a monitor, they wrap the calls that give memory up, and tell the caches first (hooks.h).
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
    PAGE_CHECKING, /* a probe is under way, and counts only if the entry still says so afterwards */
    PAGE_VALIDATED,
};

static inline unsigned validation_index(uintptr_t addr)
{
    return (addr >> VALIDATION_PAGE_BITS) % VALIDATION_ENTRIES;
}

/*
 * The filter tells free that no region was made for a block's bytes. It is a direct-mapped counting filter, with one
 * word for each granule of addresses. It has false positives, which cost a search of the caches, and no false
 * negatives.
 */
enum { FILTER_GRANULE_BITS = 16, FILTER_ENTRIES = 1 << 18 };

struct filter_entry {
    uint32_t ranges;      /* how many watched ranges touch a granule of this entry */
    uint16_t first, last; /* their hull, as offsets in the granule; it only widens until `ranges` is 0 again */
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

/* What the wrappers call before memory is given up. All of it is as safe inside an allocator as the listener. */
struct hooks_monitor {
    _Atomic uint64_t *filter; /* FILTER_ENTRIES of union filter_word */
    monitor_listener *listener;
    /* These find the pages in the list of mappings, and call the listener. */
    void (*lose_file)(uint64_t inode); /* in every mapping of that file, or of any file for ANY_FILE */
    void (*lose_files_at)(uintptr_t first, uintptr_t last); /* the same, for each file that is mapped there */
    void (*lose_segment)(uintptr_t addr);                   /* of the System V segment that is attached there */
};

#define ANY_FILE UINT64_MAX

/* How the library tests that its calls reach the wrappers. */
enum wrapper {
    WRAPPER_ALLOCATE = 1, /* a block of more than a page was allocated, with validation attached */
    WRAPPER_FREE = 2,     /* a freed block passed the filter */
    WRAPPER_MAPPING = 4,
    WRAPPER_THREAD = 8,
};

struct hooks_shared {
    /* Each use serves one copy of the library, which stores its pointer there. NULL turns the use off. */
    _Atomic(monitor_listener *) *validating;
    _Atomic(const struct hooks_monitor *) *monitor;
    _Atomic uint8_t *pages;             /* VALIDATION_ENTRIES of enum page_state */
    unsigned (*wrappers_reached)(void); /* by this thread, since it last asked */
    /* For the copy that `monitor` points to. False if the size of a block that is freed cannot be had. */
    bool (*watch_frees)(bool on);
};

/*
 * The hooks export their struct hooks_shared under this name. The number changes with anything in
 * this file, so that libraries which do not match ignore each other.
 */
#define HOOKS_SHARED pincache_hooks_shared_3

#endif
