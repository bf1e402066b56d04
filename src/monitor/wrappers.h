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

/* A weak symbol, whose address is NULL unless libpincache-hooks is loaded. Test that before any call below. */
extern const struct hooks_shared HOOKS_SHARED __attribute__((weak, visibility("default")));

/* Whether this thread has reached @wrapper since its last call of this function, which clears the bits of all. */
bool wrappers_reached(enum wrapper wrapper);

/* Tests the functions that allocate, but not free. Validation must be attached. */
bool wrappers_see_allocations(void);

/* Tests pthread_create. */
bool wrappers_see_threads(void);

/* Tests the calls that map and unmap. Another library may redirect those at any time, so this test is repeated. */
bool wrappers_see_mappings(void);

/* The same, but tests at most once a second, and returns true in between. *@next_test starts as 0. */
bool wrappers_still_see_mappings(_Atomic int64_t *next_test);

#endif
