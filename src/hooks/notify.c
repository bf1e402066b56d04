#include "hooks/notify.h"

/* For a block that spans more granules than this, searching the caches is as quick as reading the filter. */
enum { MAX_FILTERED_GRANULES = 64 };

_Alignas(CACHE_LINE) _Atomic uint8_t page_states[VALIDATION_ENTRIES];
_Atomic(monitor_listener *) validating_listener;
_Atomic(const struct hooks_monitor *) current_monitor;
THREAD_LOCAL unsigned wrappers_reached;

/* Most entries of a long block are reset already, so they are read eight at a time. */
static bool eight_unknown(size_t index)
{
    typedef _Atomic uint64_t __attribute__((may_alias)) eight_entries;

    return !atomic_load_explicit((eight_entries *)__builtin_assume_aligned(&page_states[index], 8),
                                 memory_order_relaxed);
}

void reset_pages(uintptr_t first, size_t size)
{
    if (!validating() || !size)
        return;

    const size_t pages = (last_byte(first, size) >> VALIDATION_PAGE_BITS) - (first >> VALIDATION_PAGE_BITS) + 1;
    const size_t start = validation_index(first), end = start + MIN(pages, VALIDATION_ENTRIES);
    for (size_t group = start / 8 * 8; group < end; group += 8) {
        /*
         * Pairs with the fence in validation_begin(). The stores can be relaxed: the program must synchronise to pass
         * the block to another thread, and that publishes them.
         */
        if (likely(eight_unknown(group % VALIDATION_ENTRIES)))
            continue;
        for (size_t i = MAX(group, start); i < group + 8 && i < end; i++)
            if (atomic_load_explicit(&page_states[i % VALIDATION_ENTRIES], memory_order_relaxed) != PAGE_UNKNOWN)
                atomic_store_explicit(&page_states[i % VALIDATION_ENTRIES], PAGE_UNKNOWN, memory_order_relaxed);
    }
}

void new_mapping(uintptr_t first, size_t length)
{
    /* Pairs with the exchange in validation_attach(). If this reads NULL, nothing was watched at this address. */
    monitor_listener *const listener = atomic_load_explicit(&validating_listener, memory_order_seq_cst);
    const struct hooks_monitor *const monitor = attached_monitor();

    if (listener && length)
        listener(EVENT_PAGES_LOST, first, last_byte(first, length));
    /* The hooks as a monitor need this only if the old mapping was unmapped where no wrapper saw it. */
    if (monitor && monitor->listener != listener)
        lose_pages(first, length);
}

void lose_pages(uintptr_t first, size_t length)
{
    const struct hooks_monitor *const monitor = attached_monitor();

    if (monitor && length)
        monitor->listener(EVENT_PAGES_LOST, first, last_byte(first, length));
}

static bool matches_filter(const struct hooks_monitor *monitor, uintptr_t first, uintptr_t last)
{
    if ((last - first) >> FILTER_GRANULE_BITS >= MAX_FILTERED_GRANULES)
        return true;
    for (uintptr_t granule = first >> FILTER_GRANULE_BITS; granule <= last >> FILTER_GRANULE_BITS; granule++) {
        const struct filter_entry part = filter_part(granule, first, last);

        if (filter_has(monitor, granule, part.first, part.last))
            return true;
    }
    return false;
}

void lose_block(const struct hooks_monitor *monitor, uintptr_t first, size_t size)
{
    if (size && matches_filter(monitor, first, first + size - 1)) {
        wrappers_reached |= WRAPPER_FREE;
        monitor->listener(EVENT_BLOCK_FREED, first, first + size - 1);
    }
}
