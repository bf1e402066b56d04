/* What the monitor's thread (monitor.c) shares with the checks that a hit makes (checks.c). */
#ifndef MONITOR_STATE_H
#define MONITOR_STATE_H

#include <pthread.h>

#include "monitor/monitor.h"
#include "monitor/uffd.h"

/*
 * A uffd_msg, for hits to read while the kernel may be writing it. Before each read it is blank: no kind, the least
 * start and the greatest end. So whichever bytes have arrived, the range that it shows includes the true one.
 */
struct event {
    _Atomic uint8_t kind;
    _Atomic uint64_t start, end; /* of a REMAP: from and to */
    _Atomic uint64_t remap_length;
};

_Static_assert(sizeof(struct event) == sizeof(struct uffd_msg) &&
                   offsetof(struct event, start) == offsetof(struct uffd_msg, arg.remove.start) &&
                   offsetof(struct event, remap_length) == offsetof(struct uffd_msg, arg.remap.len),
               "the kernel writes it");

struct monitor {
    _Alignas(CACHE_LINE) struct monitor_signs signs;
    struct event event;
    _Atomic bool failed; /* the descriptor is gone, and phase stays odd */
    _Alignas(CACHE_LINE) pthread_mutex_t lock;
    monitor_listener *report; /* set once it runs */
    _Atomic int64_t recheck_at;
};

/* The userfaultfd, or -1. */
extern _Atomic int monitor_uffd __attribute__((visibility("hidden")));

/* Once it has started. Its signs are its first member. */
static inline const struct monitor *monitor_state(void)
{
    return (const struct monitor *)monitor_signs;
}

#endif
