/* Chance: each thread's random numbers, delays at the library's weak points, and the switch for injected failures. */
#ifndef TORTURE_CHAOS_H
#define TORTURE_CHAOS_H

#include "support/harness.h"

/* Ends the process with @promise and the seed. */
#define REQUIRE(condition, promise) ((condition) ? (void)0 : check_failed(__FILE__, __LINE__, promise))

/* A number below @limit. Safe on any thread and in a signal handler. */
size_t draw(size_t limit);

static inline bool one_in(size_t odds)
{
    return draw(odds) == 0;
}

/* Between these, threads are delayed, allocations fail and a signal handler invalidates parts of @memory. */
void chaos_start(char *memory, size_t length);
void chaos_stop(void);

/* True one time in @odds between chaos_start() and chaos_stop(), and otherwise false. */
bool chaos_strikes(size_t odds);

/* Now and then: spin, yield or sleep. */
void chaos_delay(void);

#endif
