/* What is held, and what may go soon. census.c says how it is counted. */
#ifndef CACHE_CENSUS_H
#define CACHE_CENSUS_H

#include "cache/room.h"

/*
 * How much is held by leases or by unpins that failed, and whether anything else is charged. A merged region
 * that is longer than room_share() is killed, and counts as loose until a census is taken without @await_merged.
 */
struct census {
    struct amount held;
    bool any_loose;
};

struct census census_take(struct pincache *cache, bool await_merged);

#endif
