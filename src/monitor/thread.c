/*
 * The monitor's thread, which reads the kernel's events and passes them to the listener.
 *
 * It has a descriptor table of its own that holds only the userfaultfd, so it goes on reading whatever the program
 * closes. If it stopped reading, every unmap of watched memory would block.
 */
#include <poll.h>

#include "base/os.h"
#include "base/torture.h"
#include "monitor/extents.h"
#include "monitor/maps.h"
#include "monitor/state.h"
#include "monitor/uffd.h"

_Static_assert(sizeof(struct event_buffer) == sizeof(struct uffd_msg) &&
                   offsetof(struct event_buffer, start) == offsetof(struct uffd_msg, arg.remove.start) &&
                   offsetof(struct event_buffer, remap_length) == offsetof(struct uffd_msg, arg.remap.len),
               "the kernel writes a uffd_msg into it");

static struct monitor_thread {
    pthread_t handle;
    int uffd;
    char *wake_page;   /* a watched page, which monitor_thread_stop() unmaps to wake the thread */
    _Atomic int error; /* positive until the thread has started, then 0 or a negative errno */
    _Atomic bool stopping;
} thread;

static struct range wake_range(void)
{
    return (struct range){(uintptr_t)thread.wake_page, (uintptr_t)thread.wake_page + (uintptr_t)getpagesize()};
}

/* Update the extents and call the listener. Returns the range that has lost its pages. */
static struct range deliver_event(const struct event_buffer *event)
{
    const uint8_t kind = atomic_load_explicit(&event->kind, memory_order_relaxed);
    struct range lost = {atomic_load_explicit(&event->start, memory_order_relaxed),
                         atomic_load_explicit(&event->end, memory_order_relaxed)};

    if (kind == UFFD_EVENT_REMAP) {
        const uintptr_t to = lost.end, length = atomic_load_explicit(&event->remap_length, memory_order_relaxed);

        /* The mapping stays watched at its new address. If the old one is unmapped too, an UNMAP event follows. */
        lost.end = lost.start + length;
        extents_forget(lost);
        extents_count((struct range){to, to + length});
    } else if (kind == UFFD_EVENT_UNMAP) {
        extents_unmapped(lost);
    } else if (kind != UFFD_EVENT_REMOVE) {
        return (struct range){0, 0};
    }
    if (lost.start < lost.end)
        monitor_deliver(EVENT_PAGES_LOST, lost.start, lost.end - 1);
    return lost;
}

/* Called while the phase is even. A hit that is still reading the last event then sees a wider range, which is safe. */
static void blank(struct event_buffer *event)
{
    atomic_store_explicit(&event->kind, 0, memory_order_relaxed);
    atomic_store_explicit(&event->start, 0, memory_order_relaxed);
    atomic_store_explicit(&event->end, UINT64_MAX, memory_order_relaxed);
}

/* Wait for one event and deliver it. Returns the range that has lost its pages, which may be empty. */
static struct range serve_event(int uffd)
{
    struct range lost = {0, 0};

    blank(&monitor_shared->event);
    poll(&(struct pollfd){.fd = uffd, .events = POLLIN}, 1, -1);
    /*
     * Pairs with no_event_in_thread() in checks.c. If it came after the read, the unmapping thread could return first,
     * and a hit would find the event neither in the kernel nor here.
     */
    atomic_fetch_add_explicit(&monitor_shared->phase, 1, memory_order_seq_cst);
    WEAK_POINT("before-read");
    const bool any = uffd_read(uffd, (struct uffd_msg *)&monitor_shared->event);
    WEAK_POINT("before-deliver");
    if (any)
        lost = deliver_event(&monitor_shared->event);
    /* Pairs with no_event_in_thread() and monitor_settle(), whose callers then see what the listener did. */
    atomic_fetch_add_explicit(&monitor_shared->phase, 1, memory_order_release);
    return lost;
}

/*
 * Unregister each mapping that /proc lists as watched, and return whether there was any. The extents would not do,
 * since they lack what has moved or grown.
 */
static bool unregister_listed(int uffd)
{
    struct maps_reader reader;
    struct mapping mapping;
    bool any = false;

    if (!maps_begin_registered(&reader))
        return false;
    /* Older kernels would let us unregister another userfaultfd's mapping. Registering it fails, so try that first. */
    while (maps_next_registered(&reader, &mapping))
        if (uffd_register(uffd, mapping_range(&mapping)) == 0)
            any |= uffd_unregister(uffd, mapping_range(&mapping)) == 0;
    maps_end(&reader);
    return any;
}

/* Unregister all our mappings. Read and drop the events that arrive meanwhile, so that their threads can go on. */
static void unwatch_all(int uffd)
{
    struct wait overall = wait_for(5 * SECOND);
    struct uffd_msg event;

    /*
     * A mapping may grow or move into addresses that a pass has already listed. The event of a move stays in flight
     * until we read it, and we read none during a pass. So we are done once a pass finds nothing and the probe after it
     * is idle.
     */
    while (unregister_listed(uffd) || uffd_probe(uffd) == UFFD_IN_FLIGHT) {
        for (struct wait wait = wait_for(10 * MILLISECOND); uffd_probe(uffd) == UFFD_IN_FLIGHT && wait_pause(&wait);)
            uffd_read(uffd, &event);
        if (!wait_pause(&overall))
            return;
    }
}

static void *monitor_run(void *unused)
{
    const int error = os_unshare_descriptors(thread.uffd);

    /* Pairs with the load in monitor_thread_start(). */
    atomic_store_explicit(&thread.error, error, memory_order_release);
    if (error)
        return unused;
    /* The load pairs with the store in monitor_thread_stop(). */
    while (!range_overlaps(serve_event(thread.uffd), wake_range()) ||
           !atomic_load_explicit(&thread.stopping, memory_order_acquire))
        continue;
    /* Closing the userfaultfd is not enough. If a child holds a copy, the watches stay, and unmaps block for ever. */
    if (extents_begun())
        unwatch_all(thread.uffd);
    syscall(SYS_close, (long)thread.uffd);
    return unused;
}

/* Start the thread, and wait until it has a descriptor table of its own. */
static int spawn(void)
{
    int error = os_spawn(&thread.handle, "pincache-watch", monitor_run, NULL);

    if (error)
        return error;
    for (struct wait wait = wait_for(FOREVER); (error = atomic_load_explicit(&thread.error, memory_order_acquire)) > 0;)
        wait_pause(&wait);
    if (error)
        os_join(thread.handle);
    return error;
}

int monitor_thread_start(int uffd)
{
    thread = (struct monitor_thread){.uffd = uffd, .wake_page = os_map(1), .error = 1};
    if (!thread.wake_page)
        return -ENOMEM;

    int error = uffd_register(uffd, wake_range());
    if (!error)
        error = spawn();
    if (error) {
        uffd_unregister(uffd, wake_range());
        os_unmap(thread.wake_page, 1);
    }
    return error;
}

void monitor_thread_stop(void)
{
    atomic_store_explicit(&thread.stopping, true, memory_order_release);
    os_unmap(thread.wake_page, 1);
    os_join(thread.handle);
}
