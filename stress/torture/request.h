/* A random request for some of the buffers, and the checks of what the cache answers. */
#ifndef TORTURE_REQUEST_H
#define TORTURE_REQUEST_H

#include "oracle.h"

enum { RIGHTS = 15 };

struct request {
    size_t first, count; /* the buffers that it holds */
    char *addr;
    size_t length;
    unsigned flags;
    uint64_t tag;
};

/* Half of all picks fall on a few buffers of each kind, so that threads meet. */
size_t pick_buffer(void);

/* Hold up to @span buffers from @first on, until request_end(). False if the first is being replaced. */
bool request_draw(struct request *request, size_t first, size_t span, unsigned flags);
void request_end(const struct request *request);

/* Check the result of an acquire, and tell the oracle of the lease if there is one. */
void request_check(const struct request *request, int error, const struct pincache_lease *lease);

/* A checked lease, or NULL. */
struct pincache_lease *request_acquire(struct pincache *cache, const struct request *request);
struct pincache_lease *request_lookup(struct pincache *cache, const struct request *request);

/* Tell the oracle, and release. NULL is fine. */
void drop(struct pincache_lease *lease);

#endif
