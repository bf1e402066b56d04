/*
 * How a cache wakes whoever reclaims for it: its own thread through a futex, or the program through a descriptor.
 *
 * The descriptor is made when the program first asks for it. The monitor's thread has a descriptor table of its own and
 * cannot write to it. That thread therefore wakes the cache's thread, which does.
 */
#ifndef CACHE_WAKER_H
#define CACHE_WAKER_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Starts as zeros, except for `thread_reclaims`. */
struct waker {
    bool thread_reclaims;
    _Atomic uint32_t futex; /* for os_notify() */
    _Atomic int64_t due;    /* when the retry timer runs out, or 0 */
    int64_t delay;          /* the timer's last period */
    _Atomic bool has_fd;
    _Atomic bool signalled; /* `event` is readable, or is about to be */
    int fd;                 /* an epoll set of the other two */
    int event, timer;
};

/* Wake whoever reclaims, after queueing dead records. Safe inside malloc; keeps errno. */
void waker_announce(struct waker *waker);

enum retry {
    RETRY_NEVER, /* nothing is waiting */
    RETRY_SOON,  /* something new is waiting: start again from a millisecond */
    RETRY_LATER, /* only what was waiting before: back off, up to 100 ms */
};

/* Set the retry timer. This function and waker_open_fd() run under the reclaim lock. */
void waker_retry(struct waker *waker, enum retry retry);

/* The cache's thread sleeps, at most until clock_now() is @until. Returns whether there may be something to reclaim. */
bool waker_sleep(struct waker *waker, int64_t until);

/* End that sleep, without saying that there is work. */
void waker_interrupt(struct waker *waker);

/* Make the descriptor, unless there is one. Returns it, or a negative errno. */
int waker_open_fd(struct waker *waker);
void waker_close_fd(const struct waker *waker);

/* Make the descriptor readable, if there is one. Call it after queueing work. */
void waker_signal(struct waker *waker);

/* Undo waker_signal(). Call it before looking for work. */
void waker_acknowledge(struct waker *waker);

#endif
