/* What a caller asked for, once it is known to be valid. */
#ifndef CACHE_REQUEST_H
#define CACHE_REQUEST_H

#include "cache/record.h"

struct request {
    uintptr_t addr;
    size_t length;
    unsigned flags;
    bool async;     /* from pincache_acquire_async(): it never sleeps, and has no deadline */
    bool tentative; /* the caller will ask for less if this does not fit, so a refusal is not counted */
    uint64_t tag;   /* 0 if untagged */
    void *arg;
};

static inline struct interval request_bytes(const struct request *request)
{
    return (struct interval){request->addr, request->addr + (request->length - 1), NULL};
}

static inline enum memory request_memory(const struct request *request)
{
    return request->flags & PINCACHE_DEVICE ? MEMORY_DEVICE : MEMORY_HOST;
}

#endif
