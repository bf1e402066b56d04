#include "cache/waker.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include "base/clock.h"
#include "base/compiler.h"

#define FIRST_DELAY MILLISECOND
#define LAST_DELAY (100 * MILLISECOND)

static bool add(int set, int fd)
{
    struct epoll_event event = {.events = EPOLLIN};

    return epoll_ctl(set, EPOLL_CTL_ADD, fd, &event) == 0;
}

int waker_open(struct waker *waker)
{
    waker->fd = epoll_create1(EPOLL_CLOEXEC);
    waker->event = waker->fd < 0 ? -1 : eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    waker->timer = waker->event < 0 ? -1 : timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (waker->timer >= 0 && add(waker->fd, waker->event) && add(waker->fd, waker->timer))
        return 0;

    const int error = -errno;
    waker_close(waker);
    return error;
}

void waker_close(const struct waker *waker)
{
    const int fds[] = {waker->fd, waker->event, waker->timer};

    for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
        if (fds[i] >= 0)
            close(fds[i]);
}

void waker_announce(struct waker *waker)
{
    /* Pairs with the exchange in waker_acknowledge(): it sees our work, or we see its false and write. */
    if (atomic_exchange_explicit(&waker->announced, true, memory_order_acq_rel))
        return;

    const int saved_errno = errno;
    const uint64_t one = 1;
    /* Not write(), which is a cancellation point. */
    syscall(SYS_write, waker->event, &one, sizeof(one));
    errno = saved_errno;
}

void waker_acknowledge(struct waker *waker)
{
    uint64_t count;

    /* If the write has yet to land, the flag stays up: lowering it would leave the descriptor readable for good. */
    if (atomic_load_explicit(&waker->announced, memory_order_relaxed) &&
        syscall(SYS_read, waker->event, &count, sizeof(count)) > 0)
        atomic_exchange_explicit(&waker->announced, false, memory_order_acq_rel);
}

void waker_retry(struct waker *waker, enum retry retry)
{
    if (retry == RETRY_NEVER) {
        if (!waker->due)
            return;
        waker->due = waker->delay = 0;
    } else {
        const int64_t now = clock_now();
        const bool running = waker->due > now;

        if (running && (retry == RETRY_LATER || waker->delay == FIRST_DELAY))
            return;
        waker->delay = retry == RETRY_SOON || !waker->delay ? FIRST_DELAY : 2 * waker->delay;
        waker->delay = waker->delay < LAST_DELAY ? waker->delay : LAST_DELAY;
        waker->due = now + waker->delay;
    }

    /* Setting a timer also makes it unreadable. */
    const struct itimerspec setting = {.it_value = clock_timespec(waker->due)};
    timerfd_settime(waker->timer, TFD_TIMER_ABSTIME, &setting, NULL);
}
