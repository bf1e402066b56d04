/* Making the record for a miss, and putting it where invalidation will find it. */
#ifndef CACHE_PUBLISH_H
#define CACHE_PUBLISH_H

#include "cache/request.h"

struct publication {
    struct record *record;       /* NULL if memory ran out */
    uint64_t added;              /* the bytes by which a merge has widened it; they are charged */
    bool sources_live;           /* false if a source of the merge has died, so that the added bytes may be gone */
    const struct node *alone_in; /* NULL, or the root of a snapshot in which it overlaps nothing; only compared */
};

/*
 * Make a record of @kind for @request. Unless the record is for one use, it is pending and in the tree. If @may_merge,
 * it is widened over its neighbours as far as the merge credit and the quota allow. @counted is as for record_init().
 * @isolated_in is 0, or comes from search_would_miss() and saves the search for neighbours.
 */
struct publication publish(struct pincache *cache, const struct request *request, enum kind kind, bool may_merge,
                           bool counted, uint64_t isolated_in);

#endif
