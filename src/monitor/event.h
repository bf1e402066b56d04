/* How a monitor tells the caches that memory is going away. */
#ifndef MONITOR_EVENT_H
#define MONITOR_EVENT_H

#include <stdint.h>

enum monitor_event {
    /* The range is losing its pages, or has lost them. This kills each region there that either monitor watches. */
    EVENT_PAGES_LOST,
    /* A malloc block is being freed. This kills each region that the hooks watch and that was made for its bytes. */
    EVENT_BLOCK_FREED,
};

/*
 * A listener runs inside allocators, and on the monitor's thread while every unmapping thread waits for it. So it does
 * not allocate, free, unmap or take a lock, and it keeps errno. The range is [first, last].
 */
typedef void monitor_listener(enum monitor_event event, uintptr_t first, uintptr_t last);

/* A monitor answers a miss with this if it watches the range, and otherwise with an enum pincache_uncached_reason. */
enum { MONITOR_WATCHING = -1 };

/* Why a monitor cannot work here. */
struct monitor_failure {
    int error;        /* a negative errno */
    const char *step; /* what failed, for a message */
};

#endif
