/*
 * The one way in which the library waits for another thread: test a condition, pause, and test it again.
 *
 *     for (struct wait wait = wait_for(SECOND); !condition();)
 *         if (!wait_pause(&wait))
 *             return -ETIMEDOUT;
 *
 * The thread that makes the condition true need not wake anyone. So it takes no lock and makes no system call, and
 * the waiter may free the condition's memory at once.
 */
#ifndef BASE_WAIT_H
#define BASE_WAIT_H

#include <stdbool.h>

#include "base/clock.h"

struct wait {
    int64_t limit; /* in nanoseconds from the first pause, or FOREVER */
    int64_t start;
    unsigned pauses;
};

/* Costs nothing until the first pause. */
static inline struct wait wait_for(int64_t limit)
{
    return (struct wait){.limit = limit};
}

/*
 * Pause, or return false if the time is up. The first pauses spin, the next yield, and the rest sleep for an eighth of
 * the time waited so far, up to a millisecond. Keeps errno, and is no cancellation point.
 */
bool wait_pause(struct wait *wait);

#endif
