/* An acquire that may have to go to the backend. miss.c has the protocol. */
#ifndef CACHE_MISS_H
#define CACHE_MISS_H

#include "cache/request.h"
#include "limit/pressure.h"

struct miss {
    struct pincache *cache;
    const struct request *request;
    enum kind kind; /* of the region to make; it falls back when a monitor will not watch the memory */
    int reason;     /* for KIND_ONCE, an enum pincache_uncached_reason */
    int error;      /* the result so far */
    bool reached_backend;
    uint64_t pin_ticks;
    uint64_t clear_in; /* 0, or see search_clear() */
    struct pressure pressure;
};

/* 0 if a region of this length could ever fit, or -ENOMEM and a warning. */
int miss_check_length(struct pincache *cache, const struct request *request);

/* Search first. Returns miss->error, which is 0 for a hit, or -EINPROGRESS if miss_run() is to go on. */
int miss_begin(struct miss *miss, struct pincache *cache, const struct request *request, struct pincache_lease **lease);

/*
 * Make room and pin. An asynchronous request that lacks room for now returns with miss_is_waiting() true, and is to be
 * run again later.
 */
int miss_run(struct miss *miss, struct pincache_lease **lease);

static inline bool miss_is_waiting(const struct miss *miss)
{
    return miss->pressure.shortage != SHORT_OF_NOTHING;
}

#endif
