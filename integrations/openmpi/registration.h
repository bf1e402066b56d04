/* Open MPI's registrations as pincache's regions: the backend that makes them, and the lease that each one carries. */
#ifndef OPENMPI_REGISTRATION_H
#define OPENMPI_REGISTRATION_H

#include <stdatomic.h>

#include <pincache/pincache.h>

#include "openmpi.h"

/* The backend's context. */
struct transport {
    mca_rcache_base_module_t *module;
    mca_rcache_base_resources_t resources;
};

/* A region's handle. The transport's own fields follow `base`, up to its sizeof_reg. */
struct registration {
    /* What pincache_retain() gives for this region. Deregister is handed the registration, and no lease. */
    _Atomic(struct pincache_lease *) lease;
    /* The cache from which the last user must remove it; NULL if it may stay there, or never was in one. */
    struct pincache *transient_in;
    _Atomic size_t users; /* counted only if it is transient */
    mca_rcache_base_registration_t base;
};

static inline struct registration *registration_of(mca_rcache_base_registration_t *base)
{
    return (struct registration *)((char *)base - offsetof(struct registration, base));
}

/* Open MPI's access flags as pincache's rights, or the reverse: only remote read and remote write trade places. */
static inline unsigned swap_rights(unsigned bits)
{
    _Static_assert((int)MCA_RCACHE_ACCESS_LOCAL_WRITE == PINCACHE_LOCAL_WRITE &&
                       (int)MCA_RCACHE_ACCESS_REMOTE_READ == PINCACHE_REMOTE_WRITE &&
                       (int)MCA_RCACHE_ACCESS_REMOTE_WRITE == PINCACHE_REMOTE_READ &&
                       (int)MCA_RCACHE_ACCESS_REMOTE_ATOMIC == PINCACHE_REMOTE_ATOMIC,
                   "the access flags have changed");

    return (bits & (PINCACHE_LOCAL_WRITE | PINCACHE_REMOTE_ATOMIC)) | (bits & PINCACHE_REMOTE_WRITE) << 1 |
           (bits & PINCACHE_REMOTE_READ) >> 1;
}

struct request {
    const void *addr;
    size_t length;
    unsigned flags;        /* pincache's */
    uint32_t rcache_flags; /* Open MPI's, which the transport reads from the registration */
    bool transient;        /* shared while it is in use, and unpinned when its last user is done */
};

/* Open a cache of registrations with @transport, which must outlive it. Returns as pincache_open(). */
int registrations_open(struct transport *transport, const char *name, struct pincache **cache);

/* pincache_acquire(), with the result of Open MPI's kind: the transport's own, if that is what failed. */
int registrations_acquire(struct pincache *cache, const struct request *request, struct pincache_lease **lease);

/* Turn @lease into one use of its registration, which any thread may end with registration_put(). */
static inline mca_rcache_base_registration_t *registration_take(struct pincache_lease *lease)
{
    struct registration *const registration = pincache_lease_region(lease)->handle;
    struct pincache_lease *const retained = pincache_retain(lease);

    pincache_release(lease);
    /* Every thread would store the same value, and whoever passes a registration on orders it. */
    if (!atomic_load_explicit(&registration->lease, memory_order_relaxed))
        atomic_store_explicit(&registration->lease, retained, memory_order_relaxed);
    if (registration->transient_in)
        atomic_fetch_add_explicit(&registration->users, 1, memory_order_relaxed);
    return &registration->base;
}

void registration_put_transient(struct registration *registration);

static inline void registration_put(mca_rcache_base_registration_t *base)
{
    struct registration *const registration = registration_of(base);

    if (registration->transient_in)
        registration_put_transient(registration);
    else
        pincache_release(atomic_load_explicit(&registration->lease, memory_order_relaxed));
}

#endif
