/*
 * The calls of an rcache module. The flags of a register call mean what they do in grdma:
 *
 *     no flag   An "ordinary" request, which shares a registration if it can. With leave_pinned, the registration
 *               stays cached after its last deregister. Without, it is "transient": it is unpinned then.
 *     PERSIST   Always makes a new registration, which ordinary requests may share. It is transient.
 *     BYPASS    Always makes a new registration, which nobody shares. Its deregister unpins it.
 *
 * GPU memory is cached by whole allocations, whether or not the transport flags it. Any other flag may change what the
 * key means, so it implies BYPASS. A request that the cache refuses goes directly to the transport, and the caller gets
 * the transport's result.
 */
#include "module.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "accelerator.h"
#include "base/compiler.h"
#include "registration.h"
#include "settings.h"

struct module {
    mca_rcache_base_module_t base;
    struct pincache *cache;
    _Atomic uint64_t churn_seen; /* the value of `churn` when this module last unpinned its dead regions */
    /*
     * The cache for PERSIST requests, opened at first need. Such a request invalidates its range to get a new region,
     * and so does its last deregister. In `cache`, that would kill the regions of ordinary requests.
     */
    _Atomic(struct pincache *) persistent;
    unsigned kind;           /* added to an ordinary request's flags: 0, PINCACHE_STABLE or PINCACHE_UNCACHED */
    unsigned implied_rights; /* what the transport gives every key, whatever it is asked for */
    bool leave_pinned;
    enum pincache_monitor monitor; /* HOST if Open MPI's own hooks see the unmaps, else WIDE */
    struct transport transport;
    LIST_ENTRY(module) link;
    char name[64];
};

/* All modules. Those with the same cache_name share a device's capacity but no keys, and evict from each other. */
static LIST_HEAD(, module) modules;
static pthread_rwlock_t modules_lock = PTHREAD_RWLOCK_INITIALIZER;

/*
 * `churn` counts the bytes that were unmapped or newly registered, as either can kill regions. A module unpins its dead
 * regions at the first register call after the count has grown by CHURN_BATCH. They are batched because unpinning
 * starts with a membarrier, which is too slow to pay for every small buffer that is freed.
 */
enum { CHURN_BATCH = 1 << 20 };
static _Atomic uint64_t churn;

static _Atomic bool used;

static struct module *module_of(mca_rcache_base_module_t *base)
{
    return (struct module *)base;
}

static struct pincache *persistent_of(const struct module *module)
{
    /* Pairs with open_persistent(). */
    return atomic_load_explicit(&module->persistent, memory_order_acquire);
}

static struct pincache *open_persistent(struct module *module)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

    pthread_mutex_lock(&lock);
    struct pincache *cache = persistent_of(module);
    if (!cache && registrations_open(&module->transport, module->name, module->monitor, &cache) == 0)
        atomic_store_explicit(&module->persistent, cache, memory_order_release); /* pairs with persistent_of() */
    pthread_mutex_unlock(&lock);
    return cache;
}

static void add_churn(size_t bytes)
{
    /* Pairs with unpin_dead(): a thread that sees these bytes counted must also see their regions dead. */
    atomic_fetch_add_explicit(&churn, bytes < CHURN_BATCH ? bytes : CHURN_BATCH, memory_order_release);
}

/*
 * Open MPI's memory hooks call this inside free(), perhaps while another thread finalizes the module, so it must not
 * touch @base. It must also succeed, because the hooks end the process on any other result.
 */
static int invalidate_range(mca_rcache_base_module_t *base, void *addr, size_t size)
{
    (void)base;
    pincache_invalidate_all(addr, size);
    add_churn(size);
    return OPAL_SUCCESS;
}

static bool time_to_unpin(const struct module *module)
{
    const uint64_t seen = atomic_load_explicit(&module->churn_seen, memory_order_relaxed);

    /* The unmaps that our own monitor sees do not reach `churn`, so under that monitor every register call unpins. */
    return atomic_load_explicit(&churn, memory_order_relaxed) - seen >= CHURN_BATCH ||
           module->monitor != PINCACHE_MONITOR_HOST;
}

static void unpin_dead(struct module *module)
{
    /* Pairs with add_churn(). */
    const uint64_t seen = atomic_load_explicit(&churn, memory_order_acquire);

    atomic_store_explicit(&module->churn_seen, seen, memory_order_relaxed);
    pincache_progress(module->cache, UINT_MAX);
}

static bool evict_from_siblings(const struct module *module)
{
    const char *const name = module->transport.resources.cache_name;
    bool evicted = false;

    pthread_rwlock_rdlock(&modules_lock);
    for (const struct module *other = LIST_FIRST(&modules); other && !evicted; other = LIST_NEXT(other, link))
        if (other != module && strcmp(other->transport.resources.cache_name, name) == 0)
            evicted = pincache_evict(other->cache, 1) > 0;
    pthread_rwlock_unlock(&modules_lock);
    return evicted;
}

static bool evict(mca_rcache_base_module_t *base)
{
    const struct module *const module = module_of(base);

    return pincache_evict(module->cache, 1) > 0 || evict_from_siblings(module);
}

static bool acquire_persistent(struct module *module, struct request request, struct pincache_lease **lease)
{
    struct pincache *const cache = open_persistent(module);

    if (!cache)
        return false;
    pincache_invalidate(cache, request.addr, request.length); /* so that the acquire misses */
    request.flags |= module->monitor == PINCACHE_MONITOR_HOST ? PINCACHE_STABLE : 0;
    request.transient = true;
    return registrations_acquire(cache, &request, lease);
}

static bool lookup(struct pincache *cache, const void *addr, size_t length, unsigned rights,
                   struct pincache_lease **lease)
{
    return cache && pincache_lookup(cache, addr, length, rights, lease) == 0;
}

/* If a cached region covers the request but lacks some of the rights asked for, @cached_rights are those it has. */
static bool acquire_ordinary(struct module *module, struct request request, unsigned cached_rights,
                             struct pincache_lease **lease)
{
    if (lookup(persistent_of(module), request.addr, request.length, request.flags, lease))
        return true;
    request.flags |= module->kind | module->implied_rights;
    request.transient = !module->leave_pinned;

    /*
     * Sending and receiving need different rights on one buffer. Ask first for the old rights and the new together, so
     * that one region serves both from now on. If the transport refuses that, ask for the new rights alone.
     */
    struct request wider = request;
    wider.flags |= cached_rights;
    return (wider.flags != request.flags && registrations_acquire(module->cache, &wider, lease)) ||
           registrations_acquire(module->cache, &request, lease);
}

/* The range that grdma would give the transport: rounded out to pages, with no check for a size of 0 or a wrap. */
static struct request whole_pages(const void *addr, size_t size)
{
    const uintptr_t mask = (uintptr_t)getpagesize() - 1, first = (uintptr_t)addr & ~mask;

    return (struct request){.addr = (void *)first, .length = (((uintptr_t)addr + size + mask) & ~mask) - first};
}

/* The arguments of the transport's register call. */
struct asked {
    void *addr;
    size_t size;
    uint32_t flags;
    int32_t access;
};

/* Lease a region for @asked. @request is the same call in pincache's terms. False if no cache can serve it. */
static bool acquire_any(struct module *module, const struct asked *asked, struct request request,
                        unsigned cached_rights, struct pincache_lease **lease)
{
    const bool may_cache = module->kind != PINCACHE_UNCACHED;
    struct gpu_allocation allocation;

    /* An unknown right, or a range that wraps around the address space. */
    if (asked->access & ~MCA_RCACHE_ACCESS_ANY || request.length < asked->size)
        return false;
    if (asked->flags & RCACHE_FLAG_GPU)
        accelerator_connect();
    if (accelerator_find_allocation(asked->addr, &allocation)) {
        request.addr = allocation.base;
        request.length = allocation.length;
        request.tag = allocation.id;
        request.flags |= PINCACHE_DEVICE;
        return may_cache && module->leave_pinned && !(asked->flags & ~(uint32_t)RCACHE_FLAG_GPU) &&
               gpu_allocation_serves(&allocation, asked->addr, asked->size) &&
               registrations_acquire(module->cache, &request, lease);
    }
    if (may_cache && asked->flags == MCA_RCACHE_FLAGS_PERSIST)
        return acquire_persistent(module, request, lease);
    if (may_cache && !asked->flags)
        return acquire_ordinary(module, request, cached_rights, lease);
    request.flags |= PINCACHE_UNCACHED;
    return registrations_acquire(module->cache, &request, lease);
}

static NOINLINE int register_slowly(struct module *module, const struct asked *asked, unsigned cached_rights,
                                    mca_rcache_base_registration_t **registration)
{
    struct request request = whole_pages(asked->addr, asked->size);
    struct pincache_lease *lease;
    int result = OPAL_SUCCESS;

    request.flags = swap_rights((unsigned)asked->access);
    request.rcache_flags = asked->flags;
    if (!modules_were_used())
        atomic_store_explicit(&used, true, memory_order_relaxed);
    *registration = NULL;
    if (acquire_any(module, asked, request, cached_rights, &lease)) {
        *registration = registration_take(lease, pincache_lease_region(lease));
    } else {
        /* If the transport is full, the cache has evicted only its own idle regions. evict() reaches other modules'. */
        do
            result = registration_make_direct(&module->transport, &request, asked->access, registration);
        while (result == OPAL_ERR_OUT_OF_RESOURCE && evict(&module->base));
    }
    add_churn(request.length);
    return result;
}

/* The look-up asks for no rights, and we check them here. If some are lacking, we then know those that are cached. */
static int register_range(mca_rcache_base_module_t *base, void *addr, size_t size, uint32_t flags, int32_t access,
                          mca_rcache_base_registration_t **registration)
{
    struct module *const module = module_of(base);
    struct pincache_lease *lease;
    unsigned cached_rights = 0;

    if (time_to_unpin(module))
        unpin_dead(module);
    if (!flags && pincache_lookup(module->cache, addr, size, 0, &lease) == 0) {
        const struct pincache_region *const region = pincache_lease_region(lease);
        const struct registration *const found = region->handle;

        if (likely(!(access & ~found->base.access_flags))) {
            *registration = registration_take(lease, region);
            return OPAL_SUCCESS;
        }
        cached_rights = region->access;
        pincache_release(lease);
    }
    return register_slowly(module, &(struct asked){addr, size, flags, access}, cached_rights, registration);
}

static int deregister(mca_rcache_base_module_t *base, mca_rcache_base_registration_t *registration)
{
    (void)base;
    return registration_put(registration);
}

/* Succeeds with NULL if nothing is cached. The caller must deregister a registration that is found. */
static int find(mca_rcache_base_module_t *base, void *addr, size_t size, mca_rcache_base_registration_t **registration)
{
    const struct module *const module = module_of(base);
    const size_t length = size ? size : 1;
    struct pincache_lease *lease;
    const bool found =
        lookup(module->cache, addr, length, 0, &lease) || lookup(persistent_of(module), addr, length, 0, &lease);

    *registration = found ? registration_take(lease, pincache_lease_region(lease)) : NULL;
    return OPAL_SUCCESS;
}

/* The transport closes its device next, so even the registrations that are still in use must be unpinned. */
static void finalize(mca_rcache_base_module_t *base)
{
    struct module *const module = module_of(base);

    pthread_rwlock_wrlock(&modules_lock);
    LIST_REMOVE(module, link);
    pthread_rwlock_unlock(&modules_lock);
    if (persistent_of(module))
        pincache_force_close(persistent_of(module));
    pincache_force_close(module->cache);
    registrations_end_direct(&module->transport);
    OBJ_DESTRUCT(&base->lock);
    free(module->transport.resources.cache_name);
    free(module);
}

/*
 * PINCACHE_STABLE serves here to turn merging off. A merged region is pinned beside those of its sources that are in
 * use, so under a limit on locked memory, a job that just fits with grdma might not fit with merging. But no monitor
 * watches a stable region, so the flag is safe only while Open MPI's own hooks tell us of unmaps.
 */
static unsigned choose_kind(const struct module *module)
{
    struct pincache_stats stats = {.struct_size = sizeof(stats)};
    struct rlimit memlock;

    if (pincache_get_stats(module->cache, &stats) || stats.monitor == PINCACHE_MONITOR_OFF)
        return PINCACHE_UNCACHED;
    if (module->monitor != PINCACHE_MONITOR_HOST)
        return 0;
    const bool unlimited = getrlimit(RLIMIT_MEMLOCK, &memlock) == 0 && memlock.rlim_cur == RLIM_INFINITY;
    return module->leave_pinned && unlimited ? 0 : PINCACHE_STABLE;
}

/* The ofi BTL ignores the access flags, so a second registration for more rights would give the same key again. */
static unsigned rights_implied_by(const char *cache_name)
{
    return strncmp(cache_name, "ofi.", strlen("ofi.")) == 0 ? swap_rights(MCA_RCACHE_ACCESS_ANY) : 0;
}

static int start(struct module *module, const char *owner, const mca_rcache_base_resources_t *resources)
{
    snprintf(module->name, sizeof(module->name), "%s, %s", owner, resources->cache_name);
    module->transport = (struct transport){&module->base, *resources, .lock = PTHREAD_MUTEX_INITIALIZER};
    module->transport.resources.cache_name = strdup(resources->cache_name);
    if (!module->transport.resources.cache_name)
        return -ENOMEM;

    module->monitor = settings_under_pincache_run() ? PINCACHE_MONITOR_WIDE : PINCACHE_MONITOR_HOST;
    const int error = registrations_open(&module->transport, module->name, module->monitor, &module->cache);
    if (error) {
        free(module->transport.resources.cache_name);
        return error;
    }
    /*
     * Open MPI has turned the default of -1 into a choice by now, unless its memory hooks are off. In that case our
     * monitor does their job, so memory can stay pinned.
     */
    if (opal_leave_pinned == -1 && module->monitor == PINCACHE_MONITOR_WIDE)
        opal_leave_pinned = 1;
    module->leave_pinned = opal_leave_pinned == 1 || opal_leave_pinned_pipeline;
    module->kind = choose_kind(module);
    module->implied_rights = rights_implied_by(resources->cache_name);
    accelerator_connect();
    return 0;
}

mca_rcache_base_module_t *module_create(mca_rcache_base_component_t *component, const char *owner,
                                        const mca_rcache_base_resources_t *resources)
{
    struct module *const module = calloc(1, sizeof(*module));
    const int error = module ? start(module, owner, resources) : -ENOMEM;

    if (error) {
        fprintf(stderr, "pincache: %s: cannot open a cache for %s: %s\n", owner, resources->cache_name,
                strerror(-error));
        free(module);
        return NULL;
    }
    module->base = (mca_rcache_base_module_t){
        .rcache_component = component,
        .rcache_register = register_range,
        .rcache_deregister = deregister,
        .rcache_find = find,
        .rcache_invalidate_range = invalidate_range,
        .rcache_finalize = finalize,
        .rcache_evict = evict,
    };
    OBJ_CONSTRUCT(&module->base.lock, opal_mutex_t);
    pthread_rwlock_wrlock(&modules_lock);
    LIST_INSERT_HEAD(&modules, module, link);
    pthread_rwlock_unlock(&modules_lock);
    return &module->base;
}

bool modules_were_used(void)
{
    return atomic_load_explicit(&used, memory_order_relaxed);
}
