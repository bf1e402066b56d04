/* What the monitor's thread (thread.c) shares with the checks that a hit makes (checks.c). */
#ifndef MONITOR_STATE_H
#define MONITOR_STATE_H

#include "monitor/descriptor.h"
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

struct monitor_state {
    _Alignas(CACHE_LINE) struct monitor_shared shared;
    struct event event;
};

/* Set once. A child of fork keeps it, as the hooks go on calling it there. */
extern monitor_listener *monitor_deliver __attribute__((visibility("hidden")));

/* The copy of the userfaultfd that the program's threads use. A child of fork inherits it, and closes it. */
extern struct descriptor monitor_uffd __attribute__((visibility("hidden")));

/* Once the monitor has started. */
static inline const struct monitor_state *monitor_state(void)
{
    return (const struct monitor_state *)monitor_shared;
}

#endif
