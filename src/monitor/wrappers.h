/*
 * Whether the hooks are in force: whether this library's calls reach their wrappers.
 *
 * They do not if the hooks were loaded after libc or after the allocator, or if another library has redirected the
 * calls. Each test makes real calls, which change nothing, and keeps errno.
 */
#ifndef MONITOR_WRAPPERS_H
#define MONITOR_WRAPPERS_H

#include <stdbool.h>

#include "monitor/hooks_shared.h"

/* Its address is NULL unless libpincache-hooks is loaded. The rest of this file needs it. */
extern const struct hooks_shared HOOKS_SHARED __attribute__((weak, visibility("default")));

/* Whether this thread has reached @wrapper since the last call. */
bool wrappers_reached(enum wrapper wrapper);

/* The malloc family, but for free. Validation must be attached. */
bool wrappers_see_allocations(void);

bool wrappers_see_threads(void);

/* Other libraries redirect the calls that map and unmap when they start, which may be at any time. */
bool wrappers_see_mappings(void);

/* The same, but it tests at most once a second, and says true in between. *@next_test starts as 0. */
bool wrappers_still_see_mappings(_Atomic int64_t *next_test);

#endif
