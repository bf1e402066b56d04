/* The list of open caches. The child of a fork starts with none. */
#ifndef CACHE_LIST_H
#define CACHE_LIST_H

#include <pincache/pincache.h>

void list_add(struct pincache *cache);

/* Afterwards no thread is invalidating through the list. It follows reclaim_stop(), which waits for visitors. */
void list_remove(struct pincache *cache);

/* The cache after @cache, or the first after NULL. Inside an SRCU section. */
struct pincache *list_next(const struct pincache *cache);

/* A sibling is another cache that draws on the memlock limit, and that any thread may unpin from. */
struct visit {
    struct pincache *sibling; /* the visitor is inside its `unpinning`, so it stays in the list */
    unsigned ticket;
    bool any_closing; /* one was passed over that is closing, and still has regions to unpin */
};

/* Move @visit, which starts as zeros, to the next sibling of @cache. Call it until it returns false. */
bool list_visit(const struct pincache *cache, struct visit *visit);

#endif
