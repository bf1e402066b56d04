/* The timed loops. Include it after defining peer_lease, peer_get() and peer_put(). */
#ifndef BENCH_LOOPS_H
#define BENCH_LOOPS_H

#include "peer.h"

void peer_touch(const uintptr_t *addrs, size_t count, size_t length)
{
    uint64_t key, keys = 0;

    for (size_t i = 0; i < count; i++, keys += key)
        peer_put(peer_get(addrs[i], length, &key));
    REQUIRE(keys == count * KEY);
}

void peer_acquire(const uintptr_t *addrs, size_t count, size_t length, void **leases)
{
    uint64_t key, keys = 0;

    for (size_t i = 0; i < count; i++, keys += key)
        leases[i] = peer_get(addrs[i], length, &key);
    REQUIRE(keys == count * KEY);
}

void peer_replace(const uintptr_t *addrs, size_t count, size_t length, void **leases)
{
    uint64_t key, keys = 0;

    for (size_t i = 0; i < count; i++, keys += key) {
        peer_put(leases[i]);
        leases[i] = peer_get(addrs[i], length, &key);
    }
    REQUIRE(keys == count * KEY);
}

void peer_release(void *const *leases, size_t count)
{
    for (size_t i = 0; i < count; i++)
        peer_put(leases[i]);
}

#endif
