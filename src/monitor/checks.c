/*
 * Whether a report is on its way, and waiting for it.
 *
 * The kernel reports an unmap after the address can be reused, so a report may be in one of two places:
 *
 * - In the kernel, from before the address is free until the unmapping thread runs again. uffd_probe() sees that.
 * - In our thread, from before the read that lets the unmapping thread go until the report is done. `phase` is odd.
 *
 * The two spans overlap, so a reader that finds the first clear and then the second has missed no report. With the
 * hooks, trust in a page stands in for the first check. The second may pass on the event's range: see state.h.
 */
#include <ck_pr.h>
#include <sched.h>

#include "base/clock.h"
#include "base/compiler.h"
#include "monitor/monitor.h"
#include "monitor/state.h"
#include "monitor/trust.h"
#include "monitor/uffd.h"

/* Our thread needs microseconds, once it gets a CPU. */
#define SETTLE_LIMIT (20 * MILLISECOND)
#define SETTLE_YIELDS 16

#define LEAST_PAUSES 8

/* How long a hit may spin for the kernel to say what our thread is reading. That takes microseconds, given a CPU. */
#define READ_TIME (30 * MICROSECOND)

/* The first check: no report that matters to @addr is still in the kernel. */
static bool kernel_clears(uintptr_t addr)
{
    _Atomic uint8_t *const trust = atomic_load_explicit(&monitor_signs->trust, memory_order_relaxed);

    if (monitor_trusts(trust, addr))
        return true;
    const int fd = atomic_load_explicit(&monitor_uffd, memory_order_relaxed);
    const bool idle = trust ? trust_probe(fd, &trust[trust_index(addr)]) : uffd_probe(fd) == UFFD_IDLE;
    /* The kernel's load of its count is relaxed. Ours must not move above it. */
    atomic_thread_fence(memory_order_acquire);
    return idle;
}

static bool event_spares(const struct event *event, uintptr_t first, uintptr_t last)
{
    /* Acquire, so that the phase is read again after them. */
    const uint8_t kind = atomic_load_explicit(&event->kind, memory_order_acquire);

    return (kind == UFFD_EVENT_UNMAP || kind == UFFD_EVENT_REMOVE) &&
           (last < atomic_load_explicit(&event->start, memory_order_acquire) ||
            first >= atomic_load_explicit(&event->end, memory_order_acquire));
}

/* The second check: our thread has no report in hand, or one about other memory, or is done with it in a moment. */
static bool reports_clear(uintptr_t first, uintptr_t last)
{
    /* Pairs with both additions in monitor_run(). */
    const uint32_t phase = atomic_load_explicit(&monitor_signs->phase, memory_order_seq_cst);

    if (phase % 2 == 0)
        return true;
    for (const int64_t deadline = clock_now() + READ_TIME; clock_now() < deadline; ck_pr_stall()) {
        /* If it was already the next event's range, the phase has moved, and that is as good. */
        const bool spared = event_spares(&monitor_state()->event, first, last);

        /* Pairs with the second addition in monitor_run(). */
        if (atomic_load_explicit(&monitor_signs->phase, memory_order_acquire) != phase || spared)
            return true;
    }
    return false;
}

bool no_event_pending(uintptr_t addr, size_t length, uintptr_t first, uintptr_t last)
{
    return kernel_clears(addr + length / 2) && reports_clear(first, last);
}

static bool has_failed(void)
{
    return atomic_load_explicit(&monitor_state()->failed, memory_order_relaxed);
}

void monitor_settle(void)
{
    /* Both loads pair with the second addition in monitor_run(). */
    const uint32_t phase = atomic_load_explicit(&monitor_signs->phase, memory_order_acquire);

    if (likely(phase % 2 == 0) || has_failed())
        return;

    const int64_t deadline = clock_now() + SETTLE_LIMIT;
    for (unsigned tries = 0; atomic_load_explicit(&monitor_signs->phase, memory_order_acquire) == phase; tries++) {
        if (tries < SETTLE_YIELDS)
            sched_yield();
        else if (clock_now() < deadline)
            clock_sleep(20 * MICROSECOND);
        else
            return;
    }
}

bool(monitor_await)(struct wait *wait)
{
    /* One yield can outlast the whole limit on a busy machine, so the first few pauses are not held to it. */
    const int64_t limit = wait->limit;

    wait->limit = wait->pauses < LEAST_PAUSES ? FOREVER : limit;
    const bool paused = wait_pause(wait);
    wait->limit = limit;
    if (paused)
        monitor_settle();
    return paused && !has_failed();
}
