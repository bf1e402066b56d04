/* How the wrappers tell the library of memory that is handed out or given up. monitor/hooks_shared.h has the state. */
#ifndef HOOKS_NOTIFY_H
#define HOOKS_NOTIFY_H

#include <stddef.h>

#include "base/compiler.h"
#include "monitor/hooks_shared.h"

#pragma GCC visibility push(hidden)
extern _Atomic(monitor_listener *) validating_listener;
extern _Atomic(const struct hooks_monitor *) current_monitor;
extern _Atomic uint8_t page_states[VALIDATION_ENTRIES];
extern THREAD_LOCAL unsigned wrappers_reached;

/* Call this after libc has handed out a block or a stack. The next hit on each of its pages then probes. */
void reset_pages(uintptr_t first, size_t size);

/* Call this after making a mapping. It kills the regions there, which were made for what the mapping replaces. */
void new_mapping(uintptr_t first, size_t length);

/* Call this before giving pages up. It kills the regions on them, if the hooks are attached as a monitor. */
void lose_pages(uintptr_t first, size_t length);

/* Call this before a block goes back to the allocator. It kills the regions that were made for its bytes. */
void lose_block(const struct hooks_monitor *monitor, uintptr_t first, size_t size);

/* In blocks.c: see watch_frees in struct hooks_shared. */
bool watch_frees(bool on);
#pragma GCC visibility pop

/* Whether the kernel monitor uses the table of validated pages. */
static inline bool validating(void)
{
    return atomic_load_explicit(&validating_listener, memory_order_relaxed) != NULL;
}

/* NULL unless some cache has the hooks as its monitor. */
static inline const struct hooks_monitor *attached_monitor(void)
{
    /* Pairs with the exchange in turn_wrappers_on(), which publishes the monitor's members. */
    return atomic_load_explicit(&current_monitor, memory_order_acquire);
}

/* Whether a region may have been made for any of the bytes from offset @first to @last of @granule. */
static inline bool filter_has(const struct hooks_monitor *monitor, uintptr_t granule, uint16_t first, uint16_t last)
{
    /* Relaxed: the program itself orders an acquire, which fills the entry, before the free of the same block. */
    const union filter_word word = {
        atomic_load_explicit(&monitor->filter[filter_index(granule)], memory_order_relaxed)};

    return word.entry.ranges && word.entry.first <= last && first <= word.entry.last;
}

#endif
