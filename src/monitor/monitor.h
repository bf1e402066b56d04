/*
 * The kernel monitor: one userfaultfd and one thread, which tell the caches when watched memory loses its pages.
 *
 * It runs from the first monitor_attach() to the last monitor_detach(). A mapping that it watches stays watched until
 * it is unmapped or the monitor stops. A child of fork starts without the monitor.
 *
 * watch.c registers mappings on a miss, thread.c reads the events, and checks.c tells a hit whether one is pending.
 */
#ifndef MONITOR_MONITOR_H
#define MONITOR_MONITOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/wait.h"
#include "monitor/event.h"
#include "monitor/validation.h"

/*
 * Start the monitor unless it runs already. Every caller passes the same @listener. Returns false and fills in @failure
 * if the monitor cannot work here.
 */
bool monitor_attach(monitor_listener *listener, struct monitor_failure *failure);

/* Undo one monitor_attach() that succeeded. After the last, no thread, descriptor or watch is left. */
void monitor_detach(void);

/*
 * The program has invalidated [first, last], so its mapping may have been replaced with no event. The next miss there
 * looks the mapping up again. Safe inside malloc, and with no monitor attached.
 */
void monitor_forget(uintptr_t first, uintptr_t last);

/* The rest is for callers that are attached. */

/*
 * Watch the mappings under the bytes [first, last]. Returns MONITOR_WATCHING, or an enum pincache_uncached_reason.
 *
 * The bytes must be the request's own, since only those are sure to stay mapped during the call. Do not round them to
 * pages: in the last page of the brk heap, the exact last byte tells a reused buffer from a new one.
 */
int monitor_watch(uintptr_t first, uintptr_t last);

/*
 * Whether every event that could have taken pages from [first, last] has been delivered to the listener. If so, the
 * caller sees all that the listener did. That range is the region which is to serve the request for @addr and @length.
 *
 * Makes at most one system call, never blocks, and keeps errno.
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

/* The common case of no_event_pending(), with no call at all. If it returns false, ask no_event_pending(). */
static inline bool no_event_pending_fast(uintptr_t addr, size_t length)
{
    /* Pairs with both additions in serve_event(). */
    return validation_covers(addr, length) &&
           atomic_load_explicit(&monitor_shared->phase, memory_order_seq_cst) % 2 == 0;
}

/*
 * munmap can return before its event has been delivered. Wait, for a bounded time, until the monitor's thread has
 * delivered the event that it is handling. Costs one load if there is none.
 */
void monitor_settle(void);

/* Start a wait for no_event_pending(). Its limit is about the cost of the registration that a hit would save. */
static inline struct wait monitor_wait(void)
{
    return wait_for(200 * MICROSECOND);
}

/* Pause after no_event_pending() has returned false. Returns false if the caller should stop trying. */
bool monitor_await(struct wait *wait);

#endif
