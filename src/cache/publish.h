/* Making the record for a miss, where invalidation and the census will find it. */
#ifndef CACHE_PUBLISH_H
#define CACHE_PUBLISH_H

#include "cache/cache.h"

/* The bytes that a region with these @flags covers for @request. */
static inline struct interval range_of(const struct pincache *cache, const struct request *request, uint64_t flags)
{
    const size_t mask = flags & (RECORD_ONCE | RECORD_TAGGED) ? 0 : cache->page_mask;

    return (struct interval){request->addr & ~mask, (request->addr + (request->length - 1)) | mask, NULL};
}

/* A record on its way to being live. */
struct attempt {
    struct record *record;       /* pending and in the tree; NULL if memory ran out */
    uint64_t added;              /* bytes by which a merge has widened it, and which are charged */
    bool absorbed;               /* false if a donor has died, so that the added bytes cannot be trusted */
    const struct node *alone_in; /* a snapshot in which it overlaps nothing, or NULL; only ever compared */
};

/* A pending record of @kind, widened over its neighbours if @may_merge and credit and room allow. */
struct attempt publish_pending(struct pincache *cache, const struct request *request, uint64_t kind, bool may_merge);

/* A record for one use, with its lease counted; or NULL. Its last release unpins it if @eager, and else queues it. */
struct record *publish_once(struct pincache *cache, const struct request *request, bool eager);

#endif
