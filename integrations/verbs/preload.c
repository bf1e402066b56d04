/*
 * libpincache-preload: the calls of libibverbs that pincache-run puts in front of the real ones.
 *
 * A registration that a cache can serve gets a proxy, which holds a lease. Everything else goes to the real call, and
 * the caller gets its result and its errno.
 */
#include <errno.h>

#include "callers.h"
#include "domains.h"
#include "proxy.h"
#include "real.h"

#define EXPORTED __attribute__((visibility("default")))

/* Make the real call, or give @failure. A weak reference or dlsym() can reach us while no libibverbs is loaded. */
#define REAL_OR(failure, name, ...) (real()->name ? real()->name(__VA_ARGS__) : (errno = ENOSYS, (failure)))

/* Make a real call that creates an object. If the device is full, unpin the idle regions and try once more. */
#define REAL_WITH_RETRY(name, ...)                                     \
    ({                                                                 \
        __auto_type made = REAL_OR(NULL, name, __VA_ARGS__);           \
        made || !flush_for_retry() ? made : real()->name(__VA_ARGS__); \
    })

/*
 * Idle regions count against RLIMIT_MEMLOCK and the device's limits, so unpin them if errno says that one of those was
 * reached; bnxt_re says so with EIO. Returns whether to repeat the call. A cache's own pin is not repeated, because
 * that cache evicts by itself, from its siblings too.
 */
static bool flush_for_retry(void)
{
    const int error = errno;
    const bool flushed =
        (error == ENOMEM || error == EAGAIN || error == EIO) && !pincache_in_callback() && domains_flush();

    errno = error;
    return flushed;
}

/* pincache-run has turned UCX's own cache off, so the user must be told if UCX does not get ours. */
static NOINLINE void warn_of_unknown_domain(enum caller caller)
{
    static atomic_flag warned = ATOMIC_FLAG_INIT;

    if (caller == CALLER_UCX && !atomic_flag_test_and_set_explicit(&warned, memory_order_relaxed))
        warning("ucx registers memory with no cache, in a protection domain that ibv_alloc_pd did not make; give "
                "pincache-run --skip ucx");
}

/* The cache for this registration, or NULL. Windows, on-demand paging, zero-based keys and unknown flags have none. */
static ALWAYS_INLINE struct pincache *cache_for(const void *return_address, const struct ibv_pd *pd, unsigned access)
{
    const enum caller caller = caller_at(return_address);

    if (caller == CALLER_PASSES || access & ~(unsigned)(RIGHTS | IBV_ACCESS_RELAXED_ORDERING) || pincache_in_callback())
        return NULL;
    struct domain *const domain = domain_find(pd);
    if (unlikely(!domain)) {
        warn_of_unknown_domain(caller);
        return NULL;
    }
    struct pincache *const cache = domain_cache(domain, caller, access);
    return likely(cache) ? cache : domain_open_cache(domain, caller, access);
}

/* A proxy for this registration, or NULL if it must go to the real call. */
static ALWAYS_INLINE struct ibv_mr *register_cached(const void *return_address, struct ibv_pd *pd, void *addr,
                                                    size_t length, unsigned access)
{
    struct pincache *const cache = cache_for(return_address, pd, access);
    struct proxy *const proxy = cache ? proxy_alloc() : NULL;

    if (!proxy)
        return NULL;
    if (unlikely(pincache_acquire(cache, addr, length, access & RIGHTS, &proxy->lease))) {
        proxy_free(proxy);
        return NULL;
    }
    proxy->mr = *(const struct ibv_mr *)pincache_lease_region(proxy->lease)->handle;
    proxy->mr.addr = addr;
    proxy->mr.length = length;
    proxy->access = access;
    return &proxy->mr;
}

EXPORTED struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
    struct ibv_mr *const mr = register_cached(__builtin_return_address(0), pd, addr, length, (unsigned)access);

    return likely(mr) ? mr : REAL_WITH_RETRY(reg_mr, pd, addr, length, access);
}

EXPORTED struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, int access)
{
    struct ibv_mr *const mr = iova == (uintptr_t)addr
                                  ? register_cached(__builtin_return_address(0), pd, addr, length, (unsigned)access)
                                  : NULL;

    return likely(mr) ? mr : REAL_WITH_RETRY(reg_mr_iova, pd, addr, length, iova, access);
}

EXPORTED struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned access)
{
    struct ibv_mr *const mr =
        iova == (uintptr_t)addr ? register_cached(__builtin_return_address(0), pd, addr, length, access) : NULL;

    return likely(mr) ? mr : REAL_WITH_RETRY(reg_mr_iova2, pd, addr, length, iova, access);
}

/* Deregister a real region: @mr itself if @proxy is NULL, or else the one that ibv_rereg_mr() gave the proxy. */
static NOINLINE int deregister_uncached(struct ibv_mr *mr, struct proxy *proxy)
{
    const int error = REAL_OR(ENOSYS, dereg_mr, proxy ? proxy->own : mr);

    if (proxy && !error)
        proxy_free(proxy);
    return error;
}

EXPORTED int ibv_dereg_mr(struct ibv_mr *mr)
{
    struct proxy *const proxy = proxy_of(mr);

    if (unlikely(!proxy || !proxy->lease))
        return deregister_uncached(mr, proxy);
    struct pincache_lease *const lease = proxy->lease;

    proxy_free(proxy);
    pincache_release(lease);
    return 0;
}

/*
 * Make a real region that equals @proxy, for ibv_rereg_mr() to change. If the caller is moving the region to @addr, the
 * old memory may be unmapped already; then register the new range instead.
 */
static struct ibv_mr *register_own(const struct proxy *proxy, int flags, void *addr, size_t length, int access)
{
    struct ibv_pd *const pd = proxy->mr.pd;
    struct ibv_mr *const same = REAL_WITH_RETRY(reg_mr, pd, proxy->mr.addr, proxy->mr.length, (int)proxy->access);

    if (same || !(flags & IBV_REREG_MR_CHANGE_TRANSLATION))
        return same;
    return real()->reg_mr(pd, addr, length, flags & IBV_REREG_MR_CHANGE_ACCESS ? access : (int)proxy->access);
}

/* Others may share the cached region, so the change is made to a new one. If it fails, the proxy stays as it was. */
static int reregister_leased(struct proxy *proxy, int flags, struct ibv_pd *pd, void *addr, size_t length, int access)
{
    struct ibv_mr *const own = register_own(proxy, flags, addr, length, access);

    if (!own)
        return IBV_REREG_MR_ERR_INPUT;
    const int result = REAL_OR(IBV_REREG_MR_ERR_INPUT, rereg_mr, own, flags, pd, addr, length, access);
    const int error = errno;

    /* With ERR_DO_FORK_OLD, the change was made all the same. */
    if (result && result != IBV_REREG_MR_ERR_DO_FORK_OLD) {
        real()->dereg_mr(own);
    } else {
        pincache_release(proxy->lease);
        proxy->lease = NULL;
        proxy->own = own;
        proxy->mr = *own;
    }
    errno = error;
    return result;
}

EXPORTED int ibv_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr, size_t length, int access)
{
    struct proxy *const proxy = proxy_of(mr);

    if (proxy && proxy->lease)
        return reregister_leased(proxy, flags, pd, addr, length, access);
    const int result =
        REAL_OR(IBV_REREG_MR_ERR_INPUT, rereg_mr, proxy ? proxy->own : mr, flags, pd, addr, length, access);

    if (proxy)
        proxy->mr = *proxy->own;
    return result;
}

EXPORTED struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    struct ibv_pd *const pd = REAL_OR(NULL, alloc_pd, context);

    if (pd) {
        domain_add(pd);
        caller_warn_of_embedded_ucx(__builtin_return_address(0));
    }
    return pd;
}

/* Forget the domain before the real call frees it, because another thread's new domain may then get its address. */
EXPORTED int ibv_dealloc_pd(struct ibv_pd *pd)
{
    const int removal = domain_remove(pd);

    if (removal == -EBUSY)
        return errno = EBUSY;
    const int error = REAL_OR(ENOSYS, dealloc_pd, pd);

    if (error && !removal)
        domain_add(pd);
    return error;
}

EXPORTED int ibv_close_device(struct ibv_context *context)
{
    domains_remove_all(context);
    return REAL_OR(-1, close_device, context);
}

EXPORTED struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
                                      struct ibv_comp_channel *channel, int comp_vector)
{
    return REAL_WITH_RETRY(create_cq, context, cqe, cq_context, channel, comp_vector);
}

EXPORTED struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
    return REAL_WITH_RETRY(create_qp, pd, qp_init_attr);
}

EXPORTED struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr)
{
    return REAL_WITH_RETRY(create_srq, pd, srq_init_attr);
}
