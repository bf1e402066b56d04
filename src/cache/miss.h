/* An acquire that may have to go to the backend. miss.c has the protocol. */
#ifndef CACHE_MISS_H
#define CACHE_MISS_H

#include "cache/request.h"
#include "limit/pressure.h"

struct miss {
    struct pincache *cache;
    const struct request *request;
    enum kind kind; /* of the region to make; it changes if a monitor will not watch the memory */
    int reason;     /* for KIND_ONCE, an enum pincache_uncached_reason */
    int error;      /* the result so far */
    bool reached_backend;
    uint64_t pin_ticks;
    uint64_t isolated_in; /* 0, or from search_would_miss() */
    struct pressure pressure;
};

/* 0 if a region of this length could ever fit, or -ENOMEM and a warning. */
int miss_check_length(struct pincache *cache, const struct request *request);

/*
 * Search, and if nothing is found prepare @miss. Returns 0 for a hit, -EINPROGRESS if miss_run() must follow, or an
 * error.
 */
int miss_begin(struct miss *miss, struct pincache *cache, const struct request *request, struct pincache_lease **lease);

/*
 * Make room and pin. Returns 0 or a negative errno, which miss->error has too. An asynchronous request that must wait
 * for room returns early, with miss_is_waiting() true, and must be run again later.
 */
int miss_run(struct miss *miss, struct pincache_lease **lease);

static inline bool miss_is_waiting(const struct miss *miss)
{
    return miss->pressure.shortage != SHORT_OF_NOTHING;
}

#endif
