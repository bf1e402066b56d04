/* The timed loops. Include it after defining peer_lease, peer_get() and peer_put(). */
#ifndef BENCH_LOOPS_H
#define BENCH_LOOPS_H

#include "peer.h"

void peer_touch(const uintptr_t *addrs, size_t count, size_t length)
{
    for (size_t i = 0; i < count; i++)
        peer_put(peer_get(addrs[i], length));
}

void peer_touch_window(const uintptr_t *addrs, size_t count, size_t length)
{
    enum { WINDOW = 32 };
    peer_lease out[WINDOW];

    for (size_t i = 0; i < count + WINDOW; i++) {
        if (i >= WINDOW)
            peer_put(out[i % WINDOW]);
        if (i < count)
            out[i % WINDOW] = peer_get(addrs[i], length);
    }
}

#endif
