/* The list of open caches. A child of fork starts with none. */
#ifndef CACHE_ROSTER_H
#define CACHE_ROSTER_H

#include <pincache/pincache.h>
#include <stdbool.h>

void roster_add(struct pincache *cache);

/* Afterwards no other thread is invalidating through the list. Follows reclaim_stop(), which waits for visitors. */
void roster_remove(struct pincache *cache);

/* For guests, who need no lock: the cache after @cache, or the first after NULL. */
struct pincache *roster_next(const struct pincache *cache);

/* A sibling is another cache that draws on the memlock limit, and that any thread may unpin from. */
struct visit {
    struct pincache *sibling; /* cannot finish closing until the next step */
    unsigned ticket;
    bool any_closing; /* one was passed over that is closing, and still has regions to unpin */
};

/* Move @visit, which starts as zeros, to the next sibling of @cache. Call it until it returns false. */
bool roster_visit(const struct pincache *cache, struct visit *visit);

#endif
