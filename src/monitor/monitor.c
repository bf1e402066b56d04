/* Starting and stopping the kernel monitor, which all the caches of a process share. */
#include "monitor/monitor.h"

#include <pthread.h>

#include "base/fork.h"
#include "monitor/extents.h"
#include "monitor/state.h"
#include "monitor/uffd.h"
#include "monitor/unwatchable.h"

struct monitor {
    struct monitor_shared shared;
    _Alignas(CACHE_LINE) pthread_mutex_t lock; /* guards the members below */
    size_t users;
    bool proved; /* the kernel has passed uffd_selftest() */
};

FORK_WIPED(struct monitor, monitor);

static void close_descriptors(void)
{
    descriptor_close(&monitor_uffd);
    descriptor_close(&monitor_maps);
}

/* A child of fork inherits both descriptors, but they go on referring to the parent's memory. */
__attribute__((constructor(101))) static void close_in_children(void)
{
    pthread_atfork(NULL, NULL, close_descriptors);
}

/* Open the list of mappings, and keep it open only if the kernel answers queries. Negative if it cannot be opened. */
static int open_maps(void)
{
    const int fd = descriptor_keep(&monitor_maps, maps_open());
    struct mapping mapping;

    if (fd >= 0 && maps_query(fd, (uintptr_t)&mapping, &mapping))
        descriptor_close(&monitor_maps);
    return fd;
}

/* Whether the step called @name has succeeded. If not, @failure describes it. */
static bool step(int result, const char *name, struct monitor_failure *failure)
{
    *failure = (struct monitor_failure){result, name};
    return result >= 0;
}

static bool start(struct monitor_failure *failure)
{
    /* A child of a raw clone call has run no fork handler, and still has its parent's descriptors. */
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
           step(monitor_thread_start(uffd), "its thread", failure);
}

/* Undo as much of start() as was done. The thread is not running. */
static void clean_up(void)
{
    close_descriptors();
    extents_close();
    unwatchable_close();
}

/* The hooks call this for each new mapping. The event of an unmap at that address may still be pending. */
static void mapped_anew(enum monitor_event event, uintptr_t first, uintptr_t last)
{
    monitor_forget(first, last);
    monitor_deliver(event, first, last);
}

bool monitor_attach(monitor_listener *listener, struct monitor_failure *failure)
{
    pthread_mutex_lock(&monitor->lock);
    /* These are written only once, since a wrapper in the hooks may still be reading them after a detach. */
    if (!monitor_deliver) {
        monitor_deliver = listener;
        monitor_shared = &monitor->shared;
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
        monitor_thread_stop();
        clean_up();
    }
    pthread_mutex_unlock(&monitor->lock);
}
