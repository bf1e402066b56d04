/*
 * The torture build of libpincache.so is the ordinary library plus the two calls below, so any test can run on it.
 *
 * It has the weak points that WEAK_POINT marks in the source, and four more: "lock" before it takes a mutex, "locked"
 * after that, "membarrier" after that system call, and "polled" when one of its threads returns from poll().
 */
#ifndef STRESS_TAPS_H
#define STRESS_TAPS_H

#include <stdbool.h>

/* A test's callbacks. Either may be NULL. They run on any thread, the library's too, and in signal handlers. */
struct torture_taps {
    void (*weak_point)(const char *name);
    bool (*out_of_memory)(void); /* whether the library's next allocation is to fail */
};

#pragma GCC visibility push(default)

/* @taps must be static; NULL removes them. */
void pincache_torture_install(const struct torture_taps *taps);

/* How many of the library's mutexes this thread holds. */
unsigned pincache_torture_locks_held(void);

#pragma GCC visibility pop
#endif
