/*
 * What the torture build of libpincache.so adds to the plain one, for which it can stand in.
 *
 * Besides the library's own weak points there are "lock" and "locked" around taking a mutex, "membarrier" after that
 * system call, and "polled" when one of its threads wakes.
 */
#ifndef STRESS_TAPS_H
#define STRESS_TAPS_H

#include <stdbool.h>

/* Where a test listens in. Either may be NULL. They run on any thread, the library's too, and in signal handlers. */
struct torture_taps {
    void (*weak_point)(const char *name);
    bool (*out_of_memory)(void);
};

#pragma GCC visibility push(default)

/* @taps must be static; NULL removes them. */
void pincache_torture_install(const struct torture_taps *taps);

/* How many of the library's mutexes this thread holds. */
unsigned pincache_torture_locks_held(void);

#pragma GCC visibility pop
#endif
