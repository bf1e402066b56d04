/* Which mappings a cache's misses fall in. Any thread may call. */
#ifndef CONFIG_MISSES_H
#define CONFIG_MISSES_H

#include <pthread.h>
#include <stdbool.h>

#include "config/hotspots.h"

/* All zeros is empty. */
struct misses {
    pthread_mutex_t lock; /* over the rest, and never held across a system call */
    struct hotspots hotspots;
    int64_t paid_until; /* the time at which the look-ups so far are within their share */
};

/*
 * Count @use, which needs no name yet, under the name of the mapping that holds it. Leaves the entry's sum in @use.
 *
 * The lock is waited for only briefly, so that a stopped thread cannot hold up a miss. Then the use is not counted.
 */
void misses_count(struct misses *misses, struct hotspot *use);

/* A sorted copy of the table, or an empty one likewise. */
void misses_copy(struct misses *misses, struct hotspots *copy);

#endif
