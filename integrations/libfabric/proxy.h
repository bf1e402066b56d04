/*
 * What a cached fi_mr_reg() returns: a struct fid_mr with the caller's own context, which carries one lease.
 *
 * Each thread keeps closed proxies as spares for its next registrations, so a hit calls no allocator and writes nothing
 * that another thread reads. The number of spares is bounded. Otherwise they would pile up in a thread that closes what
 * other threads register.
 */
#ifndef LIBFABRIC_PROXY_H
#define LIBFABRIC_PROXY_H

#include <rdma/fi_domain.h>

#include <pincache/pincache.h>

#include "base/compiler.h"

struct proxy {
    struct fid_mr mr;
    union {
        struct pincache_lease *lease; /* while it is open */
        struct proxy *next;           /* while it is spare */
    };
};

struct spares {
    struct proxy *first;
    unsigned vacancies; /* how many more the thread may keep: 0 until it has allocated one, and again once it exits */
};

extern THREAD_LOCAL struct spares proxy_spares;

/* A proxy from the heap, or NULL. */
struct proxy *proxy_allocate(void);

/* A proxy for @real, whose fi_close() releases @lease. NULL, with the lease released, on failure. */
static inline struct fid_mr *proxy_open(const struct fid_mr *real, struct pincache_lease *lease, void *context)
{
    struct proxy *proxy = proxy_spares.first;

    if (likely(proxy)) {
        proxy_spares.first = proxy->next;
        proxy_spares.vacancies++;
    } else if (!(proxy = proxy_allocate())) {
        pincache_release(lease);
        return NULL;
    }
    proxy->lease = lease;
    proxy->mr.fid.context = context;
    proxy->mr.mem_desc = real->mem_desc;
    proxy->mr.key = real->key;
    return &proxy->mr;
}

#endif
