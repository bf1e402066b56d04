/*
 * How much of a cache is held, by leases or by unpins that failed. That tells a request whether making room could help.
 *
 * Leases come and go while we count. A thread that is seen on two regions in turn must not count twice, or a request
 * would fail that has room. So a region is held only if one scan finds it in a hazard pointer, or if it was parked from
 * before that scan until after it. All that is not shown to be held may go soon, and is worth waiting for.
 */
#ifndef LIMIT_HELD_H
#define LIMIT_HELD_H

#include "cache/record.h"
#include "rcu/hazard.h"

struct held {
    struct amount amount; /* the bytes of one kind of memory, and the regions of both */
    uint64_t pending;     /* of those bytes, the ones that are yet to be pinned */
    bool any_parked, any_merged;
    const struct hazard_set *hazards;
};

/* Take the reclaim lock, which the caller gives back, and count. */
struct held held_lock(struct pincache *cache, enum memory memory);

/*
 * Whether another thread leases a merged region that is longer than @share, as when more threads have come since the
 * merge. That is our doing, and no reason to fail: the region dies, and the request waits for the lease. With @give_up,
 * a request has waited in vain, and no later one shall. Under the lock.
 */
bool held_oversized(struct pincache *cache, const struct held *held, uint64_t share, bool give_up);

#endif
