/*
 * The kernel reports an unmap after the address can be reused, so a report is on its way in one of two places:
 *
 * - In the kernel, from before the address is free until the unmapping thread runs again. uffd_probe() sees that.
 * - In our thread, from before the read that lets the unmapping thread go until the report is done. `phase` is odd.
 *
 * The two spans overlap, so a reader that finds the first clear and then the second has missed no report. With the
 * hooks, trust in a page stands in for the first check. The second may pass on the event's range: see `event`.
 */
#include "monitor/monitor.h"

#include <ck_pr.h>
#include <poll.h>
#include <sched.h>

#include "common/clock.h"
#include "common/compiler.h"
#include "common/torture.h"
#include "monitor/maps.h"
#include "monitor/trust.h"
#include "monitor/uffd.h"
#include "monitor/watch.h"
#include "rcu/fork.h"
#include "rcu/os.h"

/* Our thread needs microseconds, once it gets a CPU. */
#define SETTLE_LIMIT (20 * MILLISECOND)
#define SETTLE_YIELDS 16

/* Waiting for a quiet moment is worth about as long as the registration that it saves. */
#define PATIENCE_TIME (200 * MICROSECOND)
#define PATIENCE_TRIES 4

/* How long a hit may spin for the kernel to say what our thread is reading. That takes microseconds, given a CPU. */
#define READ_TIME (30 * MICROSECOND)

/* How often a miss checks that the hooks are still in force. */
#define RECHECK_EVERY SECOND

/*
 * A uffd_msg, for hits to read while the kernel may be writing it. Before each read it is blank: no kind, the least
 * start and the greatest end. So whichever bytes have arrived, the range that it shows includes the true one.
 */
struct event {
    _Atomic uint8_t kind;
    _Atomic uint64_t start, end; /* of a REMAP: from and to */
    _Atomic uint64_t remap_length;
};

_Static_assert(sizeof(struct event) == sizeof(struct uffd_msg) &&
                   offsetof(struct event, start) == offsetof(struct uffd_msg, arg.remove.start) &&
                   offsetof(struct event, remap_length) == offsetof(struct uffd_msg, arg.remap.len),
               "the kernel writes it");

struct monitor {
    _Alignas(CACHE_LINE) struct monitor_signs signs;
    struct event event;
    _Atomic bool failed; /* the descriptor is gone, and phase stays odd */
    _Alignas(CACHE_LINE) pthread_mutex_t lock;
    range_report *report; /* set once it runs */
    _Atomic int64_t recheck_at;
};

FORK_WIPED(struct monitor, monitor);

struct monitor_signs *monitor_signs;

/* Not wiped, so that the child can close them: its copies would still refer to the parent's memory. */
static _Atomic int uffd = -1, maps = -1;

static int descriptor(const _Atomic int *fd)
{
    return atomic_load_explicit(fd, memory_order_relaxed);
}

static void close_descriptors(void)
{
    const int saved_errno = errno;
    const int fds[] = {atomic_exchange_explicit(&uffd, -1, memory_order_relaxed),
                       atomic_exchange_explicit(&maps, -1, memory_order_relaxed)};

    for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
        if (fds[i] >= 0)
            close(fds[i]);
    errno = saved_errno;
}

__attribute__((constructor(101))) static void close_in_children(void)
{
    pthread_atfork(NULL, NULL, close_descriptors);
}

static void report_event(const struct event *event)
{
    const uint8_t kind = atomic_load_explicit(&event->kind, memory_order_relaxed);
    const uintptr_t start = atomic_load_explicit(&event->start, memory_order_relaxed);
    uintptr_t end = start;

    if (kind == UFFD_EVENT_UNMAP || kind == UFFD_EVENT_REMOVE)
        end = atomic_load_explicit(&event->end, memory_order_relaxed);
    else if (kind == UFFD_EVENT_REMAP)
        end += atomic_load_explicit(&event->remap_length, memory_order_relaxed);
    if (start < end)
        monitor->report(start, end - 1);
}

/* While the phase is even. A hit that still reads it for the last phase only takes the range for wider than it was. */
static void blank(struct event *event)
{
    atomic_store_explicit(&event->kind, 0, memory_order_relaxed);
    atomic_store_explicit(&event->start, 0, memory_order_relaxed);
    atomic_store_explicit(&event->end, UINT64_MAX, memory_order_relaxed);
}

static void *monitor_run(void *unused)
{
    struct pollfd wanted = {.fd = descriptor(&uffd), .events = POLLIN};

    (void)unused;
    for (;;) {
        blank(&monitor->event);
        poll(&wanted, 1, -1);
        /* Pairs with reports_clear(). If it came after the read, a hit could pass between the two spans. */
        atomic_fetch_add_explicit(&monitor->signs.phase, 1, memory_order_seq_cst);
        WEAK_POINT("before-read");
        const int count = uffd_read(wanted.fd, (struct uffd_msg *)&monitor->event);
        if (count < 0)
            break;
        WEAK_POINT("before-report");
        if (count)
            report_event(&monitor->event);
        /* Pairs with reports_clear() and monitor_settle(), which then see what the report did. */
        atomic_fetch_add_explicit(&monitor->signs.phase, 1, memory_order_release);
    }
    /* The host closed our descriptor. Nothing is watched any more, so nothing may be believed again. */
    atomic_store_explicit(&monitor->failed, true, memory_order_relaxed);
    return NULL;
}

static bool step(int result, const char *name, struct monitor_failure *failure)
{
    *failure = (struct monitor_failure){result, name};
    return result >= 0;
}

static int keep(_Atomic int *fd, int result)
{
    atomic_store_explicit(fd, result < 0 ? -1 : result, memory_order_relaxed);
    return result;
}

static bool launch(struct monitor_failure *failure)
{
    pthread_t thread;

    if (step(keep(&uffd, uffd_open()), "the system call", failure) &&
        step(uffd_handshake(descriptor(&uffd)), "unmap events in write-protect mode", failure) &&
        step(keep(&maps, maps_open()), "/proc/thread-self/maps", failure) &&
        step(uffd_selftest(descriptor(&uffd)), "the test of the in-flight probe", failure) &&
        step(os_spawn(&thread, "pincache-watch", monitor_run, NULL), "its thread", failure)) {
        pthread_detach(thread);
        return true;
    }
    close_descriptors();
    return false;
}

static _Atomic uint8_t *trust_table(void)
{
    return atomic_load_explicit(&monitor->signs.trust, memory_order_relaxed);
}

/* Once they are bypassed the table lacks handouts, so it is given up for good. */
static void recheck_hooks(void)
{
    atomic_store_explicit(&monitor->recheck_at, clock_now() + RECHECK_EVERY, memory_order_relaxed);
    if (!trust_mappings_wrapped())
        atomic_store_explicit(&monitor->signs.trust, NULL, memory_order_relaxed);
}

bool monitor_start(range_report *report, struct monitor_failure *failure)
{
    bool running = true;

    pthread_mutex_lock(&monitor->lock);
    if (!monitor->report) {
        monitor->report = report;
        monitor_signs = &monitor->signs;
        running = launch(failure);
        if (running)
            atomic_store_explicit(&monitor->signs.trust, trust_attach(report), memory_order_relaxed);
        else
            monitor->report = NULL;
    }
    pthread_mutex_unlock(&monitor->lock);
    if (trust_table())
        recheck_hooks();
    return running;
}

bool monitor_hooked(void)
{
    return trust_table() != NULL;
}

bool monitor_watch(uintptr_t addr, size_t length)
{
    if (trust_table() && clock_now() > atomic_load_explicit(&monitor->recheck_at, memory_order_relaxed))
        recheck_hooks();
    return !atomic_load_explicit(&monitor->failed, memory_order_relaxed) &&
           watch_mappings(descriptor(&uffd), descriptor(&maps), addr, addr + length);
}

/* The first check: no report that matters to @addr is still in the kernel. */
static bool kernel_clears(uintptr_t addr)
{
    _Atomic uint8_t *const trust = trust_table();

    if (monitor_trusts(trust, addr))
        return true;
    const int fd = descriptor(&uffd);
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
    const uint32_t phase = atomic_load_explicit(&monitor->signs.phase, memory_order_seq_cst);

    if (phase % 2 == 0)
        return true;
    for (const int64_t deadline = clock_now() + READ_TIME; clock_now() < deadline; ck_pr_stall()) {
        /* If it was already the next event's range, the phase has moved, and that is as good. */
        const bool spared = event_spares(&monitor->event, first, last);

        /* Pairs with the second addition in monitor_run(). */
        if (atomic_load_explicit(&monitor->signs.phase, memory_order_acquire) != phase || spared)
            return true;
    }
    return false;
}

bool monitor_clears(uintptr_t addr, uintptr_t first, uintptr_t last)
{
    return kernel_clears(addr) && reports_clear(first, last);
}

void monitor_settle(void)
{
    /* Both loads pair with the second addition in monitor_run(). */
    const uint32_t phase = atomic_load_explicit(&monitor->signs.phase, memory_order_acquire);

    if (likely(phase % 2 == 0) || atomic_load_explicit(&monitor->failed, memory_order_relaxed))
        return;

    const int64_t deadline = clock_now() + SETTLE_LIMIT;
    for (unsigned tries = 0; atomic_load_explicit(&monitor->signs.phase, memory_order_acquire) == phase; tries++) {
        if (tries < SETTLE_YIELDS)
            sched_yield();
        else if (clock_now() < deadline)
            clock_sleep(20 * MICROSECOND);
        else
            return;
    }
}

bool monitor_await(struct patience *patience)
{
    const int64_t now = clock_now();

    if (patience->tries++ == 0)
        patience->deadline = now + PATIENCE_TIME;
    else if (patience->tries > PATIENCE_TRIES && now > patience->deadline)
        return false;
    sched_yield();
    monitor_settle();
    return !atomic_load_explicit(&monitor->failed, memory_order_relaxed);
}
