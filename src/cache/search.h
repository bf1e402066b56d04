/* The whole search for a region that serves a request: every hint, and then the tree. It takes no lock. */
#ifndef CACHE_SEARCH_H
#define CACHE_SEARCH_H

#include "cache/request.h"
#include "rcu/hazard.h"

enum search_result {
    SEARCH_ABSENT,
    SEARCH_FOUND,     /* *lease is set, and the hit is counted */
    SEARCH_UNSETTLED, /* a watched region fits, but an event that may concern it is pending */
};

enum search_result search(struct pincache *cache, const struct request *request, struct pincache_lease **lease);

/*
 * For a thread that expects to miss. Returns whether no live region covers @request, so that search() is needless. If
 * no region even touches its pages, *@clear_in is set to the tree_version() in which that was so.
 */
bool search_clear(const struct pincache *cache, const struct request *request, uint64_t *clear_in);

/* The fast path has leased a record through @taken, and could not grant it. Count a hit if only a rare step was left.
 */
bool search_confirm(struct pincache *cache, const struct request *request, const struct pincache_lease *taken);

/* Whether another thread is pinning a region that would serve @request. */
bool search_pending(const struct pincache *cache, const struct request *request);

/* The clear hazard pointer that a lease for @request is to use; or NULL, and the lease is to be counted. */
struct hazard *search_hazard(struct pincache *cache, const struct request *request);

/* This thread is about to change a tree, so its next search reads as a writer does: see rcu/read.h. */
extern THREAD_LOCAL bool search_as_writer;

#endif
