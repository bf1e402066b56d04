/*
 * The hooks as a monitor: libpincache-hooks tells the caches before the program gives memory up.
 *
 * This needs no userfaultfd and no thread, and a hit on a region that the hooks watch makes no check.
 */
#ifndef MONITOR_HOOKS_H
#define MONITOR_HOOKS_H

#include <stdbool.h>
#include <stdint.h>

#include "monitor/event.h"

/*
 * Have the wrappers call @listener, which is the same for every caller. Fails with -EOPNOTSUPP unless the hooks are in
 * force and the allocator has a malloc_usable_size of its own.
 */
bool hooks_attach(monitor_listener *listener, struct monitor_failure *failure);

/* Undo one hooks_attach() that succeeded. */
void hooks_detach(void);

/* On a miss: MONITOR_WATCHING if a region on [first, last] may be cached, or an enum pincache_uncached_reason. */
int hooks_can_watch(uintptr_t first, uintptr_t last);

/*
 * Call this before publishing a region that was made for the bytes [first, last], which are not rounded to pages.
 * Afterwards, freeing a block that overlaps those bytes calls the listener. Takes no lock, allocates nothing and does
 * not wait.
 */
void hooks_watch(uintptr_t first, uintptr_t last);

/* Undo one hooks_watch() of the same range. */
void hooks_unwatch(uintptr_t first, uintptr_t last);

#endif
