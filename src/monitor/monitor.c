/*
 * The kernel reports an unmap after the address can be reused, so a report is on its way in one of two places:
 *
 * - In the kernel, from before the address is free until the unmapping thread runs again. uffd_probe() sees that.
 * - In our thread, from before the read that lets the unmapping thread go until the report is done. `phase` is odd.
 *
 * The two spans overlap, so a reader that finds the first clear and then the second has missed no report.
 */
#include "monitor/monitor.h"

#include <poll.h>
#include <sched.h>

#include "common/clock.h"
#include "common/compiler.h"
#include "common/torture.h"
#include "monitor/maps.h"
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

struct monitor {
    _Alignas(CACHE_LINE) _Atomic uint32_t phase;
    _Atomic bool failed; /* the descriptor is gone, and phase stays odd */
    _Alignas(CACHE_LINE) pthread_mutex_t lock;
    void (*report)(uintptr_t first, uintptr_t last); /* set once it runs */
};

FORK_WIPED(struct monitor, monitor);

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

static void report_event(const struct uffd_msg *event)
{
    uintptr_t start = 0, end = 0;

    if (event->event == UFFD_EVENT_UNMAP || event->event == UFFD_EVENT_REMOVE) {
        start = event->arg.remove.start;
        end = event->arg.remove.end;
    } else if (event->event == UFFD_EVENT_REMAP) {
        start = event->arg.remap.from;
        end = start + event->arg.remap.len;
    }
    if (start < end)
        monitor->report(start, end - 1);
}

static void *monitor_run(void *unused)
{
    struct pollfd wanted = {.fd = descriptor(&uffd), .events = POLLIN};
    struct uffd_msg events[16];

    (void)unused;
    for (;;) {
        poll(&wanted, 1, -1);
        /* Pairs with monitor_quiet(). If it came after the read, a hit could pass between the two spans. */
        atomic_fetch_add_explicit(&monitor->phase, 1, memory_order_seq_cst);
        const int count = uffd_read(wanted.fd, events, ARRAY_SIZE(events));
        if (count < 0)
            break;
        WEAK_POINT("before-report");
        for (int i = 0; i < count; i++)
            report_event(&events[i]);
        /* Pairs with monitor_quiet() and monitor_settle(), which then see what the reports did. */
        atomic_fetch_add_explicit(&monitor->phase, 1, memory_order_release);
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

bool monitor_start(void (*report)(uintptr_t first, uintptr_t last), struct monitor_failure *failure)
{
    bool running = true;

    pthread_mutex_lock(&monitor->lock);
    if (!monitor->report) {
        monitor->report = report;
        running = launch(failure);
        if (!running)
            monitor->report = NULL;
    }
    pthread_mutex_unlock(&monitor->lock);
    return running;
}

bool monitor_watch(uintptr_t addr, size_t length)
{
    return !atomic_load_explicit(&monitor->failed, memory_order_relaxed) &&
           watch_mappings(descriptor(&uffd), descriptor(&maps), addr, addr + length);
}

bool monitor_quiet(void)
{
    if (uffd_probe(descriptor(&uffd)) != UFFD_IDLE)
        return false;
    /* The kernel's load of its count is relaxed. Ours must not move above it. */
    atomic_thread_fence(memory_order_acquire);
    /* Pairs with both additions in monitor_run(). */
    return atomic_load_explicit(&monitor->phase, memory_order_seq_cst) % 2 == 0;
}

void monitor_settle(void)
{
    /* Both loads pair with the second addition in monitor_run(). */
    const uint32_t phase = atomic_load_explicit(&monitor->phase, memory_order_acquire);

    if (likely(phase % 2 == 0) || atomic_load_explicit(&monitor->failed, memory_order_relaxed))
        return;

    const int64_t deadline = clock_now() + SETTLE_LIMIT;
    for (unsigned tries = 0; atomic_load_explicit(&monitor->phase, memory_order_acquire) == phase; tries++) {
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
