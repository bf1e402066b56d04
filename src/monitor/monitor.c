/* The monitor's start, its thread, and what it watches. checks.c says what hits rely on. */
#include "monitor/monitor.h"

#include <pincache/pincache.h>
#include <poll.h>

#include "base/clock.h"
#include "base/compiler.h"
#include "base/fork.h"
#include "base/os.h"
#include "base/torture.h"
#include "monitor/maps.h"
#include "monitor/state.h"
#include "monitor/trust.h"
#include "monitor/uffd.h"
#include "monitor/watch.h"

/* How often a miss checks that the hooks are still in force. */
#define RECHECK_EVERY SECOND

FORK_WIPED(struct monitor, monitor);

struct monitor_signs *monitor_signs;

/* Not wiped, so that the child can close them: its copies would still refer to the parent's memory. */
_Atomic int monitor_uffd = -1;
static _Atomic int maps = -1;

static int descriptor(const _Atomic int *fd)
{
    return atomic_load_explicit(fd, memory_order_relaxed);
}

static void close_descriptors(void)
{
    const int saved_errno = errno;
    const int fds[] = {atomic_exchange_explicit(&monitor_uffd, -1, memory_order_relaxed),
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
        monitor->report(EVENT_PAGES_LOST, start, end - 1);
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
    struct pollfd wanted = {.fd = descriptor(&monitor_uffd), .events = POLLIN};

    (void)unused;
    for (;;) {
        blank(&monitor->event);
        poll(&wanted, 1, -1);
        /* Pairs with reports_clear() in checks.c. After the read, it would let a hit pass between the two spans. */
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

    if (step(keep(&monitor_uffd, uffd_open()), "the system call", failure) &&
        step(uffd_handshake(descriptor(&monitor_uffd)), "unmap events in write-protect mode", failure) &&
        step(keep(&maps, maps_open()), "/proc/thread-self/maps", failure) &&
        step(uffd_selftest(descriptor(&monitor_uffd)), "the test of the in-flight probe", failure) &&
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

bool monitor_attach(monitor_listener *listener, struct monitor_failure *failure)
{
    bool running = true;

    pthread_mutex_lock(&monitor->lock);
    if (!monitor->report) {
        monitor->report = listener;
        monitor_signs = &monitor->signs;
        running = launch(failure);
        if (running)
            atomic_store_explicit(&monitor->signs.trust, trust_attach(listener), memory_order_relaxed);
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

void monitor_detach(void)
{
}

void monitor_forget(uintptr_t first, uintptr_t last)
{
    (void)first;
    (void)last;
}

int monitor_watch(uintptr_t first, uintptr_t last)
{
    if (trust_table() && clock_now() > atomic_load_explicit(&monitor->recheck_at, memory_order_relaxed))
        recheck_hooks();
    return !atomic_load_explicit(&monitor->failed, memory_order_relaxed) &&
                   watch_mappings(descriptor(&monitor_uffd), descriptor(&maps), first, last + 1)
               ? MONITOR_WATCHING
               : PINCACHE_UNCACHED_REFUSED;
}
