/* How a monitor tells the caches that memory is going away. */
#ifndef MONITOR_EVENT_H
#define MONITOR_EVENT_H

#include <stdint.h>

enum monitor_event {
    /* The pages of the range go, or have gone. This kills every region on them that some monitor watches. */
    EVENT_PAGES_LOST,
    /* A block of the allocator goes. This kills the regions that the hooks watch and that were made for its bytes. */
    EVENT_BLOCK_FREED,
};

/*
 * A listener runs inside allocators, and on the monitor's thread while every unmapping thread waits for it. So it does
 * not allocate, free, unmap or take a lock, and it keeps errno. The range is [first, last].
 */
typedef void monitor_listener(enum monitor_event event, uintptr_t first, uintptr_t last);

/* What a monitor answers when it will watch a range. Otherwise it answers with an enum pincache_uncached_reason. */
enum { MONITOR_WATCHING = -1 };

/* Why a monitor cannot work here. */
struct monitor_failure {
    int error;        /* a negative errno */
    const char *step; /* what failed, for a message */
};

#endif
