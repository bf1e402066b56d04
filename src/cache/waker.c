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

enum { BELL_WORK = 1, BELL_ROUSE = 2 };

static void ring(struct waker *waker, uint32_t news)
{
    /* Both pair with the exchange in waker_sleep(): the thread sees our work, or we see the bell cleared and ring. */
    if (!(atomic_load_explicit(&waker->bell, memory_order_seq_cst) & news) &&
        !atomic_fetch_or_explicit(&waker->bell, news, memory_order_seq_cst)) {
        const int saved_errno = errno;

        os_wake(&waker->bell);
        errno = saved_errno;
    }
}

void waker_rouse(struct waker *waker)
{
    ring(waker, BELL_ROUSE);
}

bool waker_sleep(struct waker *waker, int64_t until)
{
    /* Pairs with waker_retry(), which rings after its store. */
    const int64_t due = waker->thread_reclaims ? atomic_load_explicit(&waker->due, memory_order_seq_cst) : 0;
    const int64_t now = clock_now(), end = due ? MIN(due, until) : until;

    if (now < end)
        os_wait(&waker->bell, 0, end == INT64_MAX ? 0 : end - now);
    return atomic_exchange_explicit(&waker->bell, 0, memory_order_seq_cst) & BELL_WORK || (due && clock_now() >= due);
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

    /* If the write has yet to land, the flag stays up: lowering it would leave the descriptor readable for good. */
    if (atomic_load_explicit(&waker->signalled, memory_order_acquire) &&
        syscall(SYS_read, waker->event, &count, sizeof(count)) > 0)
        atomic_exchange_explicit(&waker->signalled, false, memory_order_acq_rel);
}

void waker_announce(struct waker *waker)
{
    if (waker->thread_reclaims || (os_private_descriptors && has_fd(waker)))
        ring(waker, BELL_WORK);
    else if (!os_private_descriptors)
        waker_signal(waker);
}

static void set_timer(struct waker *waker, int64_t due)
{
    /* Pairs with waker_sleep(). */
    atomic_store_explicit(&waker->due, due, memory_order_seq_cst);
    if (waker->thread_reclaims && due)
        waker_rouse(waker);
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

static bool add(int set, int fd)
{
    return epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}) == 0;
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
    /* Raw calls, as os_raise_descriptor() closes by one: TSan would take the reuse of those numbers for a race. */
    waker->fd = os_raise_descriptor((int)syscall(SYS_epoll_create1, EPOLL_CLOEXEC));
    waker->event = waker->fd < 0 ? -1 : os_raise_descriptor((int)syscall(SYS_eventfd2, 0, EFD_CLOEXEC | EFD_NONBLOCK));
    waker->timer =
        waker->event < 0
            ? -1
            : os_raise_descriptor((int)syscall(SYS_timerfd_create, CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
    if (waker->timer < 0 || !add(waker->fd, waker->event) || !add(waker->fd, waker->timer)) {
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
