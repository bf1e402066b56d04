/*
 * The two checks by which a hit learns that no event is pending, and the waits for an event that is.
 *
 * The kernel frees an address before it sends the event of the unmap. So thread A can unmap a cached buffer, and thread
 * B can map the same address and look it up, while the old region is still live. Until it has been delivered, A's event
 * is in at least one of two places:
 *
 * 1. In the kernel, from before the address is free until A runs again. The probe, uffd_probe(), detects that.
 * 2. In the monitor's thread, from before the read() that wakes A until the listener has returned. `phase` is odd for
 *    that time.
 *
 * The second span begins before the first ends. So if B finds no event in the kernel, and after that none in the
 * thread, it has missed none. Each check has a short cut. With the hooks, a validated page needs no probe (see
 * validation.h). And B need not wait for an event whose range, which it reads from struct event_buffer, lies outside
 * its region.
 */
#include <ck_pr.h>

#include "monitor/state.h"
#include "monitor/uffd.h"

/* How long monitor_settle() waits. An event takes microseconds, but the monitor's thread may have to wait for a CPU. */
#define SETTLE_LIMIT (20 * MILLISECOND)

/* How long a hit may spin to learn the range of the event that the monitor's thread is reading. */
#define READ_TIME (30 * MICROSECOND)

/* On a busy machine one yield can use up the limit of monitor_wait(), so this many pauses are allowed in any case. */
#define LEAST_PAUSES 8

struct monitor_shared *monitor_shared;
monitor_listener *monitor_deliver;
struct descriptor monitor_uffd = {.fd = -1};

/* The first check: no event that matters to the request is still in the kernel. */
static bool no_event_in_kernel(uintptr_t addr, size_t length)
{
    if (validation_covers(addr, length))
        return true;

    _Atomic uint8_t *const entry = validation_in_force() ? validation_begin(addr, length) : NULL;
    const enum uffd_traffic traffic = uffd_probe(descriptor_number(&monitor_uffd));
    if (entry)
        validation_end(entry, traffic == UFFD_IDLE);
    /*
     * The probe reads the kernel's count of events with a relaxed load, so this keeps our load of the phase after it.
     * Pairs with the first addition in serve_event().
     */
    atomic_thread_fence(memory_order_acquire);
    /* If the program has closed the userfaultfd, no watched region can pass a probe again, so kill them all. */
    if (unlikely(traffic == UFFD_BROKEN) && descriptor_verify(&monitor_uffd) < 0)
        monitor_deliver(EVENT_PAGES_LOST, 0, UINTPTR_MAX);
    return traffic == UFFD_IDLE;
}

/* Whether @event is known to leave [first, last] alone. False for a blank one, and for a REMAP, which has no end. */
static bool event_is_elsewhere(const struct event_buffer *event, uintptr_t first, uintptr_t last)
{
    /* These are acquire loads so that the caller's next load of the phase stays after them. */
    const uint8_t kind = atomic_load_explicit(&event->kind, memory_order_acquire);

    return (kind == UFFD_EVENT_UNMAP || kind == UFFD_EVENT_REMOVE) &&
           (last < atomic_load_explicit(&event->start, memory_order_acquire) ||
            first >= atomic_load_explicit(&event->end, memory_order_acquire));
}

/* The second check: the monitor's thread is idle, or its event is about other memory, or it finishes while we spin. */
static bool no_event_in_thread(uintptr_t first, uintptr_t last)
{
    /* Pairs with both additions in serve_event(). */
    const uint32_t phase = atomic_load_explicit(&monitor_shared->phase, memory_order_seq_cst);

    if (phase % 2 == 0)
        return true;
    /* Not wait_pause(), which yields: a lookup promises not to give up its CPU. */
    for (const int64_t deadline = clock_now() + READ_TIME; clock_now() < deadline; ck_pr_stall()) {
        /* This may read the next event's range. But then the phase has changed, so our event has been delivered. */
        const bool elsewhere = event_is_elsewhere(&monitor_shared->event, first, last);

        /* Pairs with the second addition in serve_event(). */
        if (atomic_load_explicit(&monitor_shared->phase, memory_order_acquire) != phase || elsewhere)
            return true;
    }
    return false;
}

bool no_event_pending(uintptr_t addr, size_t length, uintptr_t first, uintptr_t last)
{
    return no_event_in_kernel(addr, length) && no_event_in_thread(first, last);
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
