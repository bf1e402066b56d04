/*
 * The kernel monitor: one userfaultfd and one thread that report when watched memory loses its pages.
 *
 * It serves the process from first need until exit, and a mapping stays watched until it goes. A child of fork starts
 * without it.
 */
#ifndef MONITOR_MONITOR_H
#define MONITOR_MONITOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/compiler.h"
#include "base/wait.h"
#include "monitor/event.h"
#include "monitor/handouts.h"

/*
 * Start the monitor unless it runs already; every caller passes the same @report.
 *
 * @report runs on the monitor's thread, which every unmapping thread waits for: it must not allocate, free, unmap or
 * take a lock. The hooks call it too, from inside allocators.
 */
bool monitor_attach(monitor_listener *listener, struct monitor_failure *failure);

/* Undo one monitor_attach() that succeeded. */
void monitor_detach(void);

/* The rest needs a monitor that was started in this process. */

/* Watch the mappings under these whole pages. Returns MONITOR_WATCHING, or why not. */
int monitor_watch(uintptr_t first, uintptr_t last);

/* The program says that [first, last] has changed. Safe inside malloc, and with no monitor attached. */
void monitor_forget(uintptr_t first, uintptr_t last);

/* Whether the hooks are in force (see handouts.h). */
bool monitor_hooked(void);

/* The checks, which are in checks.c or inline. */

/*
 * Whether every unmap that could have cost a caller who uses @addr its pages has been reported, as far as it concerns
 * [first, last]. If so, the reports' effects are visible. At most one system call; never blocks; keeps errno.
 */
bool no_event_pending(uintptr_t addr, size_t length, uintptr_t first, uintptr_t last);

/* What hits read of the monitor. */
struct monitor_signs {
    _Atomic uint32_t phase;           /* odd while our thread reads or reports an event */
    _Atomic(_Atomic uint8_t *) trust; /* the hooks' table, while they are in force */
};

extern struct monitor_signs *monitor_signs __attribute__((visibility("hidden")));

static inline bool monitor_trusts(_Atomic uint8_t *trust, uintptr_t addr)
{
    /* Pairs with the exchange in trust_probe(). */
    return trust && atomic_load_explicit(&trust[trust_index(addr)], memory_order_acquire) == TRUST_GIVEN;
}

/* The common case of no_event_pending(), with no call at all. False says nothing. */
static inline bool no_event_pending_fast(uintptr_t addr, size_t length)
{
    const struct monitor_signs *const signs = monitor_signs;

    /* The second load pairs with both additions in monitor_run(). */
    return monitor_trusts(atomic_load_explicit(&signs->trust, memory_order_relaxed), addr + length / 2) &&
           atomic_load_explicit(&signs->phase, memory_order_seq_cst) % 2 == 0;
}

/* Wait, briefly, for the reports of unmaps that have already returned. One load if there are none. */
void monitor_settle(void);

/* Start a wait for no_event_pending(). It is worth about as long as the registration that it saves. */
static inline struct wait monitor_wait(void)
{
    return wait_for(200 * MICROSECOND);
}

/* Call it each time that no_event_pending() is false. It pauses, or returns false if the caller should give up. */
bool monitor_await(struct wait *wait);

/* The older form, until the cache has stopped using it. */
struct patience {
    struct wait wait;
};

static inline struct wait *patience_wait(struct patience *patience)
{
    patience->wait.limit = monitor_wait().limit;
    return &patience->wait;
}

#define monitor_await(w) monitor_await(_Generic(w, struct patience *: patience_wait((struct patience *)(w)), default: w))

#endif
