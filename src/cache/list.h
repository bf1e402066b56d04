/* The list of open caches. The child of a fork starts with none. */
#ifndef CACHE_LIST_H
#define CACHE_LIST_H

#include <pincache/pincache.h>

void list_add(struct pincache *cache);

/* Returns once no invalidation can reach @cache. Call it after reclaim_stop(), which waits for sibling cursors. */
void list_remove(struct pincache *cache);

/* The cache after @cache, or the first after NULL. Inside an SRCU section. */
struct pincache *list_next(const struct pincache *cache);

/* A sibling is another cache that draws on the memlock limit, and that any thread may unpin from. */
struct sibling_cursor {
    struct pincache *sibling; /* the cursor is inside its `unpinning`, which keeps it in the list */
    unsigned ticket;
    bool any_closing; /* the cursor has skipped a closing sibling that still has regions */
};

/* Move @cursor, which starts as zeros, to the next sibling of @cache. Call it until it returns false. */
bool list_next_sibling(const struct pincache *cache, struct sibling_cursor *cursor);

#endif
