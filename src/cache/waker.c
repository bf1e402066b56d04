#include "cache/waker.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>

#include "base/clock.h"
#include "base/os.h"

#define FIRST_DELAY MILLISECOND
#define LAST_DELAY (100 * MILLISECOND)

enum { WAKE_FOR_WORK = 1, WAKE_ONLY = 2 };

void waker_interrupt(struct waker *waker)
{
    os_notify(&waker->futex, WAKE_ONLY);
}

bool waker_sleep(struct waker *waker, int64_t until)
{
    /* Pairs with set_timer(), which interrupts this sleep after its store. */
    const int64_t due = waker->thread_reclaims ? atomic_load_explicit(&waker->due, memory_order_seq_cst) : 0;
    return os_await(&waker->futex, due ? MIN(due, until) : until) & WAKE_FOR_WORK || (due && clock_now() >= due);
}

static bool has_fd(const struct waker *waker)
{
    /* Pairs with waker_open_fd(): we see the descriptor, or its opener goes on to see our work. */
    return atomic_load_explicit(&waker->has_fd, memory_order_seq_cst);
}

void waker_signal(struct waker *waker)
{
    /* Pairs with the exchange in waker_acknowledge(): that thread sees our work, or we see its false and write. */
    if (!has_fd(waker) || atomic_exchange_explicit(&waker->signalled, true, memory_order_acq_rel))
        return;
    const int saved_errno = errno;
    const uint64_t one = 1;

    /* The raw call, as write() is a cancellation point. */
    syscall(SYS_write, waker->event, &one, sizeof(one));
    errno = saved_errno;
}

void waker_acknowledge(struct waker *waker)
{
    uint64_t count;

    /* If the signaller has not written yet, the flag must stay set, or its write would never be read. */
    if (atomic_load_explicit(&waker->signalled, memory_order_acquire) &&
        syscall(SYS_read, waker->event, &count, sizeof(count)) > 0)
        atomic_exchange_explicit(&waker->signalled, false, memory_order_acq_rel);
}

void waker_announce(struct waker *waker)
{
    if (waker->thread_reclaims || (os_private_descriptors && has_fd(waker)))
        os_notify(&waker->futex, WAKE_FOR_WORK);
    else if (!os_private_descriptors)
        waker_signal(waker);
}

static void set_timer(struct waker *waker, int64_t due)
{
    /* Pairs with waker_sleep(). */
    atomic_store_explicit(&waker->due, due, memory_order_seq_cst);
    if (waker->thread_reclaims && due)
        waker_interrupt(waker);
    /* Setting a timer also makes it unreadable. */
    if (!waker->thread_reclaims && has_fd(waker))
        timerfd_settime(waker->timer, TFD_TIMER_ABSTIME, &(struct itimerspec){.it_value = clock_timespec(due)}, NULL);
}

void waker_retry(struct waker *waker, enum retry retry)
{
    const int64_t due = atomic_load_explicit(&waker->due, memory_order_relaxed);

    if (retry == RETRY_NEVER) {
        waker->delay = 0;
        if (due)
            set_timer(waker, 0);
        return;
    }
    const int64_t now = clock_now();
    if (due > now && (retry == RETRY_LATER || waker->delay == FIRST_DELAY))
        return;
    waker->delay = retry == RETRY_SOON || !waker->delay ? FIRST_DELAY : MIN(2 * waker->delay, LAST_DELAY);
    set_timer(waker, now + waker->delay);
}

/* Store the descriptor that a system call has returned in *@fd, and add it to the epoll set @set, unless that is -1. */
static bool adopt(int *fd, long result, int set)
{
    *fd = os_raise_descriptor((int)result);
    return *fd >= 0 && (set < 0 || epoll_ctl(set, EPOLL_CTL_ADD, *fd, &(struct epoll_event){.events = EPOLLIN}) == 0);
}

static void close_all(const struct waker *waker)
{
    const int fds[] = {waker->fd, waker->event, waker->timer};

    for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
        if (fds[i] >= 0)
            close(fds[i]);
}

int waker_open_fd(struct waker *waker)
{
    if (has_fd(waker))
        return waker->fd;
    waker->event = waker->timer = -1;
    /* TSan must not see these open, as it does not see os_raise_descriptor() close them and would report a race. */
    if (!adopt(&waker->fd, syscall(SYS_epoll_create1, EPOLL_CLOEXEC), -1) ||
        !adopt(&waker->event, syscall(SYS_eventfd2, 0, EFD_CLOEXEC | EFD_NONBLOCK), waker->fd) ||
        !adopt(&waker->timer, syscall(SYS_timerfd_create, CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK), waker->fd)) {
        const int error = -errno;

        close_all(waker);
        return error;
    }
    /* Pairs with has_fd(). */
    atomic_store_explicit(&waker->has_fd, true, memory_order_seq_cst);
    set_timer(waker, atomic_load_explicit(&waker->due, memory_order_relaxed));
    return waker->fd;
}

void waker_close_fd(const struct waker *waker)
{
    if (has_fd(waker))
        close_all(waker);
}
