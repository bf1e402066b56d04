/*
 * How much of a cache is held, by leases or by unpins that failed. That tells a request whether making room could help.
 *
 * The count must never overstate, or a request would fail that has room. But leases come and go while we count, and a
 * thread that leases two regions in turn could be seen on both. So a region counts only if one scan finds it in a
 * hazard pointer, or if it stays parked from before that scan until after it. Anything else is worth waiting for.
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

/* Take the reclaim lock, and count. The caller unlocks. */
struct held held_lock(struct pincache *cache, enum memory memory);

/*
 * Whether another thread leases a merged region that is longer than @share, as happens when more threads arrive after
 * the merge. Merging must not make a request fail, so the region is killed, and the request should wait for that lease.
 * @give_up says that the request has waited in vain; the regions then stop counting as merged. Under the reclaim lock.
 */
bool held_oversized(struct pincache *cache, const struct held *held, uint64_t share, bool give_up);

#endif
