#include "monitor/thread.h"

#include <poll.h>

#include "base/os.h"
#include "base/torture.h"
#include "monitor/extents.h"
#include "monitor/watch.h"

static struct range doorbell_page(const struct monitor_thread *thread)
{
    return (struct range){(uintptr_t)thread->doorbell, (uintptr_t)thread->doorbell + (uintptr_t)getpagesize()};
}

/* Returns the range that has lost its pages. */
static struct range deliver_event(const struct event *event)
{
    const uint8_t kind = atomic_load_explicit(&event->kind, memory_order_relaxed);
    struct range lost = {atomic_load_explicit(&event->start, memory_order_relaxed),
                         atomic_load_explicit(&event->end, memory_order_relaxed)};

    if (kind == UFFD_EVENT_REMAP) {
        const uintptr_t to = lost.end, length = atomic_load_explicit(&event->remap_length, memory_order_relaxed);

        /* The watch moves with the mapping. An unmap event follows if the old place goes. */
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

/* While the phase is even. A hit that still reads it for the last phase only takes the range for wider than it was. */
static void blank(struct event *event)
{
    atomic_store_explicit(&event->kind, 0, memory_order_relaxed);
    atomic_store_explicit(&event->start, 0, memory_order_relaxed);
    atomic_store_explicit(&event->end, UINT64_MAX, memory_order_relaxed);
}

/* Wait for one event and deliver it. Returns the range that has lost its pages, which may be empty. */
static struct range serve_event(struct monitor_state *state, int uffd)
{
    struct range lost = {0, 0};

    blank(&state->event);
    poll(&(struct pollfd){.fd = uffd, .events = POLLIN}, 1, -1);
    /* Pairs with thread_clears() in checks.c. If it came after the read, a hit could pass between the two spans. */
    atomic_fetch_add_explicit(&state->shared.phase, 1, memory_order_seq_cst);
    WEAK_POINT("before-read");
    const bool any = uffd_read(uffd, (struct uffd_msg *)&state->event);
    WEAK_POINT("before-deliver");
    if (any)
        lost = deliver_event(&state->event);
    /* Pairs with thread_clears() and monitor_settle(), which then see what the event did. */
    atomic_fetch_add_explicit(&state->shared.phase, 1, memory_order_release);
    return lost;
}

static void *monitor_run(void *argument)
{
    struct monitor_thread *const thread = argument;
    const int error = os_unshare_descriptors(thread->uffd);

    /* Pairs with the load in monitor_thread_start(). */
    atomic_store_explicit(&thread->error, error, memory_order_release);
    if (error)
        return NULL;
    /* The load pairs with the store in monitor_thread_stop(). */
    while (!range_overlaps(serve_event(thread->state, thread->uffd), doorbell_page(thread)) ||
           !atomic_load_explicit(&thread->stopping, memory_order_acquire))
        continue;
    /* Closing the userfaultfd is not enough: a child may hold a copy, and then unmaps would wait for ever. */
    if (extents_begun())
        unwatch_all(thread->uffd);
    syscall(SYS_close, (long)thread->uffd);
    return NULL;
}

static int spawn(struct monitor_thread *thread)
{
    int error = os_spawn(&thread->handle, "pincache-watch", monitor_run, thread);

    if (error)
        return error;
    for (struct wait wait = wait_for(FOREVER);
         (error = atomic_load_explicit(&thread->error, memory_order_acquire)) > 0;)
        wait_pause(&wait);
    if (error)
        os_join(thread->handle);
    return error;
}

int monitor_thread_start(struct monitor_thread *thread, struct monitor_state *state, int uffd)
{
    *thread = (struct monitor_thread){.state = state, .uffd = uffd, .doorbell = os_map(1), .error = 1};
    if (!thread->doorbell)
        return -ENOMEM;

    int error = uffd_register(uffd, doorbell_page(thread));
    if (!error)
        error = spawn(thread);
    if (error) {
        uffd_unregister(uffd, doorbell_page(thread));
        os_unmap(thread->doorbell, 1);
    }
    return error;
}

void monitor_thread_stop(struct monitor_thread *thread)
{
    atomic_store_explicit(&thread->stopping, true, memory_order_release);
    os_unmap(thread->doorbell, 1);
    os_join(thread->handle);
}
