/*
 * The kernel monitor: one userfaultfd and one thread, which tell the caches when watched memory loses its pages.
 *
 * It runs from the first monitor_attach() to the last monitor_detach(), and meanwhile a mapping stays watched until it
 * goes. A child of fork starts without it.
 */
#ifndef MONITOR_MONITOR_H
#define MONITOR_MONITOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/wait.h"
#include "monitor/event.h"
#include "monitor/validation.h"

/* Start the monitor unless it runs already. Every caller passes the same @listener. */
bool monitor_attach(monitor_listener *listener, struct monitor_failure *failure);

/* Undo one monitor_attach() that succeeded. After the last, no thread, descriptor or watch is left. */
void monitor_detach(void);

/* The program says that [first, last] has changed. Safe inside malloc, and with no monitor attached. */
void monitor_forget(uintptr_t first, uintptr_t last);

/* Whether the hooks are in force, and spare hits their probe (see validation.h). */
static inline bool monitor_hooked(void)
{
    return validation_in_force();
}

/* The rest is for callers that are attached. */

/*
 * Watch the mappings under the bytes [first, last]. Returns MONITOR_WATCHING, or an enum pincache_uncached_reason.
 *
 * The bytes must be the request's own, which stay mapped during the call, and are best not rounded to pages.
 */
int monitor_watch(uintptr_t first, uintptr_t last);

/*
 * Whether the listener has had every event that could have taken pages from [first, last], the region that serves the
 * request at @addr. If so, its effects are visible. Makes at most one system call, never blocks, and keeps errno.
 */
bool no_event_pending(uintptr_t addr, size_t length, uintptr_t first, uintptr_t last);

/*
 * The struct uffd_msg into which the monitor's thread reads each event. Hits may load from it while the kernel is still
 * writing it, so before each read the thread blanks it: no kind, the least start and the greatest end. Whichever bytes
 * have arrived, the range that a hit sees then includes the true one.
 */
struct event_buffer {
    _Atomic uint8_t kind;
    _Atomic uint64_t start, end; /* for a REMAP, the old and the new address */
    _Atomic uint64_t remap_length;
};

/* What the monitor's thread writes and hits read. checks.c has the protocol. */
struct monitor_shared {
    _Atomic uint32_t phase; /* odd while the thread reads or delivers an event */
    struct event_buffer event;
};

extern struct monitor_shared *monitor_shared __attribute__((visibility("hidden")));

/* The common case of no_event_pending(), with no call at all. False says nothing. */
static inline bool no_event_pending_fast(uintptr_t addr, size_t length)
{
    /* Pairs with both additions in serve_event(). */
    return validation_covers(addr, length) &&
           atomic_load_explicit(&monitor_shared->phase, memory_order_seq_cst) % 2 == 0;
}

/* Wait, briefly, for the events of unmaps that have already returned. One load if there are none. */
void monitor_settle(void);

/* Start a wait for no_event_pending(). It is worth about as long as the registration that it saves. */
static inline struct wait monitor_wait(void)
{
    return wait_for(200 * MICROSECOND);
}

/* Call it each time that no_event_pending() is false. It pauses, or returns false if the caller should give up. */
bool monitor_await(struct wait *wait);

#endif
