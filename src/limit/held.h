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
    /*
     * Some is held by another thread's lease on a region that was merged before more threads came, and is now longer
     * than their share. That is our doing, and no reason to fail.
     */
    bool oversized;
    const struct hazard_set *hazards;
};

/* Take the reclaim lock, which the caller gives back, and count. It kills the oversized regions that it meets. */
struct held held_lock(struct pincache *cache, enum memory memory);

/* A request has waited for the oversized regions in vain, so no later one shall. */
void held_give_up(struct pincache *cache);

#endif
