/* Open MPI's registrations. Each is either a region of a cache or "direct": made by the transport, with no cache. */
#ifndef OPENMPI_REGISTRATION_H
#define OPENMPI_REGISTRATION_H

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include <pincache/pincache.h>

#include "openmpi.h"

#include "base/compiler.h"

/* A transport's callbacks for registering and deregistering. This is the context of the caches' backend. */
struct transport {
    mca_rcache_base_module_t *module;
    mca_rcache_base_resources_t resources;
    pthread_mutex_t lock;             /* for `direct` */
    LIST_HEAD(, registration) direct; /* the direct registrations, so that finalizing can unpin them */
};

/* What happens to a registration after its last user. */
enum lifetime {
    LIFETIME_LEASED,    /* it stays until its cache evicts or invalidates it */
    LIFETIME_TRANSIENT, /* it is shared while it is in use, and then removed from its cache and unpinned */
    LIFETIME_DIRECT,    /* it has one user and no cache, and is unpinned */
};

/* A region's handle. The transport's own fields follow `base`, up to its sizeof_reg. */
struct registration {
    /* The pointer that every pincache_retain() of this region returns. Deregister gets no lease, and releases this. */
    _Atomic(struct pincache_lease *) lease;
    enum lifetime lifetime;
    union {
        struct {
            struct pincache *cache;
            _Atomic size_t users;
        } transient;
        struct {
            struct transport *transport;
            LIST_ENTRY(registration) link;
        } direct;
    };
    mca_rcache_base_registration_t base;
};

/* Convert Open MPI's access flags to pincache's rights, or back. The bits of remote read and write trade places. */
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
    void *addr;
    size_t length;
    unsigned flags;        /* pincache's */
    uint32_t rcache_flags; /* Open MPI's, which the transport reads from the registration */
    uint64_t tag;          /* the id of a GPU's allocation, or 0 */
    bool transient;        /* a new registration gets LIFETIME_TRANSIENT */
};

/* Open a cache of registrations with @transport, which must outlive it. Returns as pincache_open(). */
int registrations_open(struct transport *transport, const char *name, enum pincache_monitor monitor,
                       struct pincache **cache);

/* Lease a region for @request. False if the cache or the transport refuses. */
bool registrations_acquire(struct pincache *cache, const struct request *request, struct pincache_lease **lease);

/* Make a direct registration, with Open MPI's @access flags. Returns the transport's result. */
int registration_make_direct(struct transport *transport, const struct request *request, int32_t access,
                             mca_rcache_base_registration_t **made);

/* Unpin the direct registrations that are left. No other thread may use @transport. */
void registrations_end_direct(struct transport *transport);

/* Turn @lease into one use of its registration, which any thread may end with registration_put(). */
static inline mca_rcache_base_registration_t *registration_take(struct pincache_lease *lease,
                                                                const struct pincache_region *region)
{
    struct registration *const registration = region->handle;
    struct pincache_lease *const retained = pincache_retain(lease);

    pincache_release(lease);
    /*
     * Relaxed is enough: racing threads store the same value, and a caller that hands the registration to another
     * thread synchronizes with that thread itself.
     */
    if (!atomic_load_explicit(&registration->lease, memory_order_relaxed))
        atomic_store_explicit(&registration->lease, retained, memory_order_relaxed);
    if (registration->lifetime == LIFETIME_TRANSIENT)
        atomic_fetch_add_explicit(&registration->transient.users, 1, memory_order_relaxed);
    return &registration->base;
}

/* registration_put() for the lifetimes that end with the last user. */
int registration_put_slowly(struct registration *registration);

/* End one use. Returns OPAL_SUCCESS, or the transport's error for a direct registration. */
static inline int registration_put(mca_rcache_base_registration_t *base)
{
    struct registration *const registration = CONTAINER_OF(base, struct registration, base);

    if (registration->lifetime != LIFETIME_LEASED)
        return registration_put_slowly(registration);
    pincache_release(atomic_load_explicit(&registration->lease, memory_order_relaxed));
    return OPAL_SUCCESS;
}

#endif
