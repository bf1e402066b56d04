/*
 * Whether an event is pending, and waiting for it.
 *
 * The kernel sends the event of an unmap after the address can be reused, so an event may be in one of two places:
 *
 * - In the kernel, from before the address is free until the unmapping thread runs again. The probe sees that.
 * - In the monitor's thread, from before the read that lets the unmapping thread go until the listener has returned.
 *   `phase` is odd then.
 *
 * The two spans overlap, so a reader that finds the first clear and then the second has missed no event. With the
 * hooks, a validated page stands in for the first check. The second may pass on the event's range: see state.h.
 */
#include <ck_pr.h>

#include "monitor/state.h"
#include "monitor/uffd.h"

/* The monitor's thread needs microseconds, once it gets a CPU. */
#define SETTLE_LIMIT (20 * MILLISECOND)

/* How long a hit may spin for the kernel to say what the monitor's thread is reading. */
#define READ_TIME (30 * MICROSECOND)

/* One yield can outlast all of monitor_wait() on a busy machine, so this many pauses are not held to its limit. */
#define LEAST_PAUSES 8

struct monitor_shared *monitor_shared;
monitor_listener *monitor_deliver;
struct descriptor monitor_uffd = {.fd = -1};

/* The first check: no event that matters to the request is still in the kernel. */
static bool kernel_clears(uintptr_t addr, size_t length)
{
    if (validation_covers(addr, length))
        return true;

    _Atomic uint8_t *const entry = validation_in_force() ? validation_begin(addr, length) : NULL;
    const enum uffd_traffic traffic = uffd_probe(descriptor_number(&monitor_uffd));
    if (entry)
        validation_end(entry, traffic == UFFD_IDLE);
    /* The kernel's load of its count is relaxed. Our load of the phase must not move above it. */
    atomic_thread_fence(memory_order_acquire);
    /* If the program has closed the userfaultfd, no probe can confirm a region again, so they may as well all go. */
    if (unlikely(traffic == UFFD_BROKEN) && descriptor_verify(&monitor_uffd) < 0)
        monitor_deliver(EVENT_PAGES_LOST, 0, UINTPTR_MAX);
    return traffic == UFFD_IDLE;
}

static bool event_spares(const struct event_buffer *event, uintptr_t first, uintptr_t last)
{
    /* Acquire, so that the phase is read again after them. */
    const uint8_t kind = atomic_load_explicit(&event->kind, memory_order_acquire);

    return (kind == UFFD_EVENT_UNMAP || kind == UFFD_EVENT_REMOVE) &&
           (last < atomic_load_explicit(&event->start, memory_order_acquire) ||
            first >= atomic_load_explicit(&event->end, memory_order_acquire));
}

/* The second check: the monitor's thread has no event in hand, or one about other memory, or is done in a moment. */
static bool thread_clears(uintptr_t first, uintptr_t last)
{
    /* Pairs with both additions in serve_event(). */
    const uint32_t phase = atomic_load_explicit(&monitor_shared->phase, memory_order_seq_cst);

    if (phase % 2 == 0)
        return true;
    /* Not wait_pause(), which yields: a lookup promises not to give up its CPU. */
    for (const int64_t deadline = clock_now() + READ_TIME; clock_now() < deadline; ck_pr_stall()) {
        /* If it was already the next event's range, the phase has moved, and that is as good. */
        const bool spared = event_spares(&monitor_shared->event, first, last);

        /* Pairs with the second addition in serve_event(). */
        if (atomic_load_explicit(&monitor_shared->phase, memory_order_acquire) != phase || spared)
            return true;
    }
    return false;
}

bool no_event_pending(uintptr_t addr, size_t length, uintptr_t first, uintptr_t last)
{
    return kernel_clears(addr, length) && thread_clears(first, last);
}

void monitor_settle(void)
{
    /* Both loads pair with the second addition in serve_event(). */
    const uint32_t phase = atomic_load_explicit(&monitor_shared->phase, memory_order_acquire);

    if (likely(phase % 2 == 0))
        return;
    for (struct wait wait = wait_for(SETTLE_LIMIT);
         atomic_load_explicit(&monitor_shared->phase, memory_order_acquire) == phase && wait_pause(&wait);)
        continue;
}

bool monitor_await(struct wait *wait)
{
    const int64_t limit = wait->limit;

    wait->limit = wait->pauses < LEAST_PAUSES ? FOREVER : limit;
    const bool paused = wait_pause(wait);
    wait->limit = limit;
    if (paused)
        monitor_settle();
    return paused;
}
