/* The slow search for a region that serves a request: through every hint, and then the tree. It takes no lock. */
#ifndef CACHE_SEARCH_H
#define CACHE_SEARCH_H

#include "cache/request.h"
#include "rcu/hazard.h"

enum search_result {
    SEARCH_ABSENT,
    SEARCH_FOUND,     /* *lease is set, and the hit is counted */
    SEARCH_UNSETTLED, /* a watched region fits, but the kernel monitor has an event pending */
};

enum search_result search(struct pincache *cache, const struct request *request, struct pincache_lease **lease);

/*
 * A cheaper first step for a thread that expects to miss. True means that no live region covers @request, so search()
 * can be skipped; false says nothing. If no region overlaps or touches the request's pages, *@isolated_in is set to the
 * tree_version() of the snapshot that was searched.
 */
bool search_would_miss(const struct pincache *cache, const struct request *request, uint64_t *isolated_in);

/* Finish a hit for which the fast path lacked only a probe or a write to the state. False if @taken will not do. */
bool search_confirm(struct pincache *cache, const struct request *request, const struct pincache_lease *taken);

/* Whether another thread is pinning a region that would serve @request. */
bool search_pending(const struct pincache *cache, const struct request *request);

/* A free hazard pointer for a lease on behalf of @request, or NULL if the lease must be counted. */
struct hazard *search_hazard(struct pincache *cache, const struct request *request);

/*
 * Set by a miss, and cleared by the thread's next search. A thread that has just missed is likely to miss again, and so
 * to write to the tree. It therefore searches as an SRCU reader, for the reason that rcu/read.h gives.
 */
extern THREAD_LOCAL bool search_after_miss;

#endif
