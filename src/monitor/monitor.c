/* The monitor's start and end, and a miss's way into it. */
#include "monitor/monitor.h"

#include <pincache/pincache.h>

#include "base/fork.h"
#include "monitor/extents.h"
#include "monitor/state.h"
#include "monitor/thread.h"
#include "monitor/unwatchable.h"
#include "monitor/watch.h"

struct monitor {
    struct monitor_state state;
    _Alignas(CACHE_LINE) pthread_mutex_t lock; /* for the rest */
    size_t users;
    bool proved; /* the kernel has passed uffd_selftest() */
    struct monitor_thread thread;
};

FORK_WIPED(struct monitor, monitor);

/* For maps_query(), where the kernel has that. */
static struct descriptor maps = {.fd = -1};

static void close_descriptors(void)
{
    descriptor_close(&monitor_uffd);
    descriptor_close(&maps);
}

/* A child's copies would still refer to the parent's memory. */
__attribute__((constructor(101))) static void close_in_children(void)
{
    pthread_atfork(NULL, NULL, close_descriptors);
}

static int open_maps(void)
{
    const int fd = descriptor_keep(&maps, maps_open());
    struct mapping mapping;

    if (fd >= 0 && maps_query(fd, (uintptr_t)&mapping, &mapping))
        descriptor_close(&maps);
    return fd;
}

static bool step(int result, const char *name, struct monitor_failure *failure)
{
    *failure = (struct monitor_failure){result, name};
    return result >= 0;
}

static bool start(struct monitor_failure *failure)
{
    /* A child of a raw clone call has run no fork handler. */
    close_descriptors();

    const int uffd = descriptor_keep(&monitor_uffd, uffd_open());
    if (!step(uffd, "the system call", failure))
        return false;
    const int watches_files = uffd_handshake(uffd);
    if (!step(watches_files, "unmap events in write-protect mode", failure) ||
        !step(open_maps(), "/proc/thread-self/maps", failure) ||
        !step(monitor->proved ? 0 : uffd_selftest(uffd), "the test of the in-flight probe", failure))
        return false;
    monitor->proved = true;
    unwatchable_open(watches_files);
    return step(extents_open(), "the memory for its tables", failure) &&
           step(monitor_thread_start(&monitor->thread, &monitor->state, uffd), "its thread", failure);
}

/* Undo as much of start() as was done, but for the thread. */
static void clean_up(void)
{
    close_descriptors();
    extents_close();
    unwatchable_close();
}

/* The hooks tell of a new mapping before the kernel tells of the one that it replaces. */
static void mapped_anew(enum monitor_event event, uintptr_t first, uintptr_t last)
{
    monitor_forget(first, last);
    monitor_deliver(event, first, last);
}

bool monitor_attach(monitor_listener *listener, struct monitor_failure *failure)
{
    pthread_mutex_lock(&monitor->lock);
    /* Only once, as a wrapper of the hooks may still be calling it after a monitor_detach(). */
    if (!monitor_deliver) {
        monitor_deliver = listener;
        monitor_shared = &monitor->state.shared;
    }

    const bool running = monitor->users || start(failure);
    if (running) {
        monitor->users++;
        validation_attach(mapped_anew);
    } else {
        clean_up();
    }
    pthread_mutex_unlock(&monitor->lock);
    return running;
}

void monitor_detach(void)
{
    pthread_mutex_lock(&monitor->lock);
    if (--monitor->users == 0) {
        validation_detach();
        monitor_thread_stop(&monitor->thread);
        clean_up();
    }
    pthread_mutex_unlock(&monitor->lock);
}

/* The whole pages under [first, last], but for the last of the address space, which is never the program's. */
static struct range pages_under(uintptr_t first, uintptr_t last)
{
    const uintptr_t mask = (uintptr_t)getpagesize() - 1;

    return (struct range){first & ~mask, MIN(last | mask, UINTPTR_MAX - mask - 1) + 1};
}

void monitor_forget(uintptr_t first, uintptr_t last)
{
    if (extents_begun())
        extents_forget(pages_under(first, last));
}

/* The checks come first, or the event that ends an extent could be delivered between the two, and go unseen. */
static bool is_known(uintptr_t first, uintptr_t last, struct range pages)
{
    struct wait wait = monitor_wait();

    /* Waiting for another thread's unmap is dearer than a query, and cheaper than a scan. */
    while (!no_event_pending(first, last - first + 1, pages.start, pages.end - 1))
        if (descriptor_number(&maps) >= 0 || !monitor_await(&wait))
            return false;
    return extents_cover(pages);
}

int monitor_watch(uintptr_t first, uintptr_t last)
{
    const struct range pages = pages_under(first, last);

    if (last >= pages.end)
        return PINCACHE_UNCACHED_UNREADABLE;
    validation_recheck();
    if (descriptor_number(&monitor_uffd) < 0)
        return PINCACHE_UNCACHED_REFUSED;
    /* The first test only spares the probe where it could not help. */
    if (extents_cover(pages) && is_known(first, last, pages))
        return MONITOR_WATCHING;

    return watch_mappings(&monitor_uffd, descriptor_verify(&maps), pages, last);
}
