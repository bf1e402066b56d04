/*
 * fi_mr_reg(), fi_mr_regv() and fi_mr_regattr() on a hooked domain.
 *
 * A request that a cache understands and can hold gets a proxy for a cached region. Any other request goes to the
 * provider unchanged, and the caller gets the provider's result. A pin by any of pincache's caches, including the ones
 * opened here, also goes to the provider, so that no registration is cached twice.
 */
#include "domain.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "fabric/open.h"
#include "gpu/cuda.h"
#include "proxy.h"
#include "table.h"
#include "warn.h"

#define KNOWN_ACCESS (FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)

/* FI_REG_MR, whose name draws a warning from the headers of libfabric 2. */
#define BIND_REG_MR (1ULL << 59)

/* No key may have a remote right that was not asked for, so each set of remote rights has a cache of its own. */
enum { RIGHT_SETS = 4 };

struct hooked_domain {
    TABLE(struct fi_ops_mr) mr_ops;
    _Atomic(struct pincache *) caches[RIGHT_SETS]; /* each is opened at first need */
    TABLE(struct fi_ops) fid_ops;
    struct fi_ops_mr *real_mr_ops;
    struct fi_ops *real_fid_ops;
    struct fid_domain *domain;
    bool has_auth_key, has_iface; /* which fields of a struct fi_mr_attr the provider reads */
    bool cannot_open;             /* under domains_lock */
    LIST_ENTRY(hooked_domain) link;
    char name[64];
};

/* Guards the list of domains. It is also held to open, close or evict from a cache. A hit does not take it. */
static pthread_mutex_t domains_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, hooked_domain) domains;

static struct hooked_domain *hooked(const struct fid *fid)
{
    return CONTAINER_OF(fid->ops, struct hooked_domain, fid_ops);
}

/* The index of the cache for @access: 1 for remote read, plus 2 for remote write. */
static unsigned right_set(uint64_t access)
{
    _Static_assert(FI_REMOTE_WRITE == 2 * FI_REMOTE_READ, "the remote rights are neighbouring bits");

    return (unsigned)(access / FI_REMOTE_READ % RIGHT_SETS);
}

/* An acquire names only the local rights. The cache adds its remote rights, from config.access, to every region. */
static unsigned local_rights(uint64_t access)
{
    return access & (FI_RECV | FI_READ) ? PINCACHE_LOCAL_WRITE : 0;
}

static struct pincache *cache_of(const struct hooked_domain *hook, unsigned set)
{
    /* Pairs with the store in open_cache(). */
    return atomic_load_explicit(&hook->caches[set], memory_order_acquire);
}

/*
 * A hit needs both the key and the descriptor. So the "key" that the cache stores is the address of the real struct
 * fid_mr, which has both, and pincache_acquire_keyed() returns it without a call to look at the region.
 */
static uint64_t mr_as_key(void *context, const struct pincache_region *region)
{
    (void)context;
    return (uintptr_t)pincache_fabric_mr(region);
}

/* Returns NULL if the cache cannot be opened. After one failure, the domain opens no more caches. */
static NOINLINE struct pincache *open_cache(struct hooked_domain *hook, unsigned set)
{
    static const char *const suffixes[RIGHT_SETS] = {"local", "read", "write", "read-write"};
    static atomic_flag said = ATOMIC_FLAG_INIT;
    char name[sizeof(hook->name) + 32];
    const struct pincache_config config = {
        .struct_size = sizeof(config),
        .monitor = PINCACHE_MONITOR_WIDE,
        .name = name,
        .access = (set & 1 ? PINCACHE_REMOTE_READ : 0U) | (set & 2 ? PINCACHE_REMOTE_WRITE : 0U),
    };

    snprintf(name, sizeof(name), "libfabric:%s:%s", hook->name, suffixes[set]);
    pthread_mutex_lock(&domains_lock);
    struct pincache *cache = cache_of(hook, set);
    if (!cache && !hook->cannot_open) {
        const int error = fabric_open(hook->domain, &config, mr_as_key, &cache);

        if (error)
            warn_once(&said, "cannot open the cache %s, so nothing is cached there: %s", name, strerror(-error));
        hook->cannot_open = error != 0;
        /* Pairs with the load in cache_of(). */
        atomic_store_explicit(&hook->caches[set], cache, memory_order_release);
    }
    pthread_mutex_unlock(&domains_lock);
    return cache;
}

/* The cache for a request with @access, or NULL if the provider must see it. */
static ALWAYS_INLINE struct pincache *choose_cache(struct hooked_domain *hook, uint64_t access)
{
    if (unlikely(access & ~KNOWN_ACCESS || pincache_in_callback()))
        return NULL;
    struct pincache *const cache = cache_of(hook, right_set(access));

    return likely(cache) ? cache : open_cache(hook, right_set(access));
}

/* Set *@mr to a proxy that holds @lease. If memory has run out, releases the lease and returns false. */
static ALWAYS_INLINE bool deliver(const struct fid_mr *real, struct pincache_lease *lease, void *context,
                                  struct fid_mr **mr)
{
    struct fid_mr *const proxy = proxy_open(real, lease, context);

    if (likely(proxy))
        *mr = proxy;
    return proxy != NULL;
}

/* Like the other serve_ functions, this returns false if the request must go to the provider. */
static ALWAYS_INLINE bool serve_host(struct hooked_domain *hook, const void *addr, size_t length, uint64_t access,
                                     void *context, struct fid_mr **mr)
{
    struct pincache *const cache = choose_cache(hook, access);
    struct pincache_keyed keyed;

    return cache && pincache_acquire_keyed(cache, addr, length, local_rights(access), &keyed) == 0 &&
           deliver((const struct fid_mr *)(uintptr_t)keyed.key, keyed.lease, context, mr);
}

/* @attr does not say which allocation the buffer is in, so we ask the driver. The region is that whole allocation. */
static bool serve_cuda(struct hooked_domain *hook, const struct fi_mr_attr *attr, struct fid_mr **mr)
{
    struct fi_mr_attr kind = {.iface = attr->iface, .device = attr->device};
    struct gpu_allocation allocation;
    struct pincache_lease *lease;

    cuda_connect();
    if (!cuda_find_allocation(attr->mr_iov->iov_base, &allocation) ||
        !gpu_allocation_serves(&allocation, attr->mr_iov->iov_base, attr->mr_iov->iov_len))
        return false;
    struct pincache *const cache = choose_cache(hook, attr->access);
    const unsigned flags = local_rights(attr->access) | PINCACHE_DEVICE;

    return cache &&
           pincache_acquire_tagged(cache, allocation.base, allocation.length, flags, allocation.id, &kind, &lease) ==
               0 &&
           deliver(pincache_fabric_mr(pincache_lease_region(lease)), lease, attr->context, mr);
}

static bool serve_attr(struct hooked_domain *hook, const struct fi_mr_attr *attr, uint64_t flags, struct fid_mr **mr)
{
    /* Check the flags first: under FI_MR_DMABUF, mr_iov does not point to an iovec. */
    if (flags & ~FI_HMEM_DEVICE_ONLY || !attr || attr->iov_count != 1 || !attr->mr_iov || attr->offset ||
        (hook->has_auth_key && attr->auth_key_size))
        return false;
    if (hook->has_iface && attr->iface != FI_HMEM_SYSTEM)
        return attr->iface == FI_HMEM_CUDA && serve_cuda(hook, attr, mr);
    return !flags && serve_host(hook, attr->mr_iov->iov_base, attr->mr_iov->iov_len, attr->access, attr->context, mr);
}

/*
 * If the provider's @error says that it is full, unpin every idle region of every domain, as those may hold the locked
 * memory that it lacks. Returns whether any was unpinned, and so whether to repeat the request. A cache's own pin is
 * not repeated, because that cache evicts by itself.
 */
static bool evict_for_retry(int error)
{
    bool evicted = false;

    if (error != -FI_ENOMEM || pincache_in_callback())
        return false;
    pthread_mutex_lock(&domains_lock);
    for (const struct hooked_domain *hook = LIST_FIRST(&domains); hook; hook = LIST_NEXT(hook, link))
        for (unsigned set = 0; set < RIGHT_SETS; set++)
            evicted |= cache_of(hook, set) && pincache_evict(cache_of(hook, set), SIZE_MAX) > 0;
    pthread_mutex_unlock(&domains_lock);
    return evicted;
}

static NOINLINE int pass_reg(struct fid *fid, const void *addr, size_t length, uint64_t access, uint64_t offset,
                             uint64_t key, uint64_t flags, struct fid_mr **mr, void *context)
{
    const struct fi_ops_mr *const real = hooked(fid)->real_mr_ops;
    const int error = real->reg(fid, addr, length, access, offset, key, flags, mr, context);

    return evict_for_retry(error) ? real->reg(fid, addr, length, access, offset, key, flags, mr, context) : error;
}

static int reg(struct fid *fid, const void *addr, size_t length, uint64_t access, uint64_t offset, uint64_t key,
               uint64_t flags, struct fid_mr **mr, void *context)
{
    if (likely(!(flags | offset) && serve_host(hooked(fid), addr, length, access, context, mr)))
        return 0;
    return pass_reg(fid, addr, length, access, offset, key, flags, mr, context);
}

static int regv(struct fid *fid, const struct iovec *iov, size_t count, uint64_t access, uint64_t offset, uint64_t key,
                uint64_t flags, struct fid_mr **mr, void *context)
{
    struct hooked_domain *const hook = hooked(fid);

    if (!(flags | offset) && count == 1 && iov && serve_host(hook, iov->iov_base, iov->iov_len, access, context, mr))
        return 0;
    const struct fi_ops_mr *const real = hook->real_mr_ops;
    const int error = real->regv(fid, iov, count, access, offset, key, flags, mr, context);

    return evict_for_retry(error) ? real->regv(fid, iov, count, access, offset, key, flags, mr, context) : error;
}

static int regattr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags, struct fid_mr **mr)
{
    struct hooked_domain *const hook = hooked(fid);

    if (serve_attr(hook, attr, flags, mr))
        return 0;
    const int error = hook->real_mr_ops->regattr(fid, attr, flags, mr);

    return evict_for_retry(error) ? hook->real_mr_ops->regattr(fid, attr, flags, mr) : error;
}

/* Under FI_REG_MR a registration completes with an event, which only the provider can send. So caching stops there. */
static int bind_domain(struct fid *fid, struct fid *other, uint64_t flags)
{
    struct hooked_domain *const hook = hooked(fid);
    const int error = hook->real_fid_ops->bind(fid, other, flags);

    if (!error && flags & BIND_REG_MR)
        hook->domain->mr = hook->real_mr_ops;
    return error;
}

/* False if a proxy is still open. The domain stays usable: a cache that was closed by then reopens at its next use. */
static bool close_caches(struct hooked_domain *hook)
{
    for (unsigned set = 0; set < RIGHT_SETS; set++) {
        if (cache_of(hook, set) && pincache_close(cache_of(hook, set)) == -EBUSY)
            return false;
        atomic_store_explicit(&hook->caches[set], NULL, memory_order_relaxed);
    }
    return true;
}

static int close_domain(struct fid *fid)
{
    struct hooked_domain *const hook = hooked(fid);

    pthread_mutex_lock(&domains_lock);
    const bool closed = close_caches(hook);
    pthread_mutex_unlock(&domains_lock);

    const int error = closed ? hook->real_fid_ops->close(fid) : -FI_EBUSY;
    if (error)
        return error;
    pthread_mutex_lock(&domains_lock);
    LIST_REMOVE(hook, link);
    pthread_mutex_unlock(&domains_lock);
    free(hook);
    return 0;
}

bool domain_hook(struct fid_domain *domain, const struct fi_info *info, uint32_t api_version)
{
    const struct fi_domain_attr *const attr = info->domain_attr;
    struct hooked_domain *const hook = calloc(1, sizeof(*hook));

    if (!hook || !TABLE_COPY(&hook->mr_ops, domain->mr) || !TABLE_COPY(&hook->fid_ops, domain->fid.ops)) {
        free(hook);
        return false;
    }
    snprintf(hook->name, sizeof(hook->name), "%s", attr && attr->name ? attr->name : "domain");
    hook->has_auth_key = FI_VERSION_GE(api_version, FI_VERSION(1, 5));
    hook->has_iface = hook->has_auth_key && (info->caps | (attr ? attr->caps : 0)) & FI_HMEM;
    hook->domain = domain;
    hook->real_mr_ops = domain->mr;
    hook->real_fid_ops = domain->fid.ops;
    hook->mr_ops.calls.reg = reg;
    hook->mr_ops.calls.regv = regv;
    hook->mr_ops.calls.regattr = regattr;
    hook->fid_ops.calls.bind = bind_domain;
    hook->fid_ops.calls.close = close_domain;
    domain->mr = &hook->mr_ops.calls;
    domain->fid.ops = &hook->fid_ops.calls;

    pthread_mutex_lock(&domains_lock);
    LIST_INSERT_HEAD(&domains, hook, link);
    pthread_mutex_unlock(&domains_lock);
    return true;
}
