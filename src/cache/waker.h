/* One pollable descriptor that is readable when work has been announced or a retry is due. */
#ifndef CACHE_WAKER_H
#define CACHE_WAKER_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct waker {
    int fd; /* an epoll set of the other two */
    int event, timer;
    _Atomic bool announced; /* the event is readable, or is about to be */
    int64_t due, delay;     /* of the timer, or 0; the caller of waker_retry() guards them */
};

enum retry {
    RETRY_NEVER, /* nothing is waiting */
    RETRY_SOON,  /* something new may be waiting: start again from a millisecond */
    RETRY_LATER, /* only what was waiting before: back off, up to 100 ms */
};

/* Returns 0 or a negative errno. */
int waker_open(struct waker *waker);
void waker_close(const struct waker *waker);

/* Call it after queueing work. Safe inside malloc; keeps errno. */
void waker_announce(struct waker *waker);

/* Call it before looking for work. */
void waker_acknowledge(struct waker *waker);

void waker_retry(struct waker *waker, enum retry retry);

#endif
