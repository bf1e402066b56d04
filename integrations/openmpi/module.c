/*
 * The calls of a module, with the meanings that they have in grdma:
 *
 *     no flag   shared; stays after its last use if Open MPI reports unmaps (leave_pinned), else transient
 *     PERSIST   always a new registration, which others may share; transient
 *     BYPASS    always a new registration, which nobody shares; unpinned by its deregister
 *
 * Any other flag changes what the key means or names device memory, whose end nobody reports, so it implies BYPASS.
 */
#include "module.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "registration.h"

struct module {
    mca_rcache_base_module_t base;
    struct pincache *cache;
    _Atomic uint64_t churn_seen;
    /* Opened at first need. Apart from `cache`, whose regions must neither serve a PERSIST request nor die with it. */
    _Atomic(struct pincache *) persistent;
    unsigned kind; /* the flag of ordinary requests: 0, PINCACHE_STABLE or PINCACHE_UNCACHED */
    bool leave_pinned;
    struct transport transport;
    struct module *next;
    char name[64];
};

/* Modules with one cache_name share a device's room, but no keys. Eviction reads the list, and a hit does not. */
static struct module *modules;
static pthread_rwlock_t modules_lock = PTHREAD_RWLOCK_INITIALIZER;

/*
 * Bytes unmapped or newly registered: either can kill regions. A module unpins its dead at its next register once this
 * has grown by CHURN_BATCH. Doing so takes three system calls, which would show beside each small buffer.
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
    if (!cache && registrations_open(&module->transport, module->name, &cache) == 0)
        atomic_store_explicit(&module->persistent, cache, memory_order_release);
    pthread_mutex_unlock(&lock);
    return cache;
}

static void add_churn(size_t bytes)
{
    /* Pairs with unpin_dead(), which must find what has just died. */
    atomic_fetch_add_explicit(&churn, bytes < CHURN_BATCH ? bytes : CHURN_BATCH, memory_order_release);
}

/* This runs inside free, and another thread may be finalizing the module. Any other result would end the process. */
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

    return atomic_load_explicit(&churn, memory_order_relaxed) - seen >= CHURN_BATCH;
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
    for (const struct module *other = modules; other && !evicted; other = other->next)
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

/* A cache that finds the transport full evicts its own idle regions. Those of the others are left to this. */
static int acquire(struct module *module, struct pincache *cache, const struct request *request,
                   struct pincache_lease **lease)
{
    int result;

    do
        result = registrations_acquire(cache, request, lease);
    while (result == OPAL_ERR_OUT_OF_RESOURCE &&
           (cache == module->cache ? evict_from_siblings(module) : evict(&module->base)));
    return result;
}

static int acquire_persistent(struct module *module, struct request request, struct pincache_lease **lease)
{
    struct pincache *const cache = open_persistent(module);

    if (!cache)
        return OPAL_ERR_OUT_OF_RESOURCE;
    pincache_invalidate(cache, request.addr, request.length);
    request.flags |= PINCACHE_STABLE;
    request.transient = true;
    return acquire(module, cache, &request, lease);
}

static bool lookup(struct pincache *cache, const void *addr, size_t length, unsigned rights,
                   struct pincache_lease **lease)
{
    return cache && pincache_lookup(cache, addr, length, rights, lease) == 0;
}

static unsigned cached_rights(const struct module *module, const struct request *request)
{
    struct pincache_lease *lease;

    if (!lookup(module->cache, request->addr, request->length, 0, &lease))
        return 0;
    const unsigned rights = pincache_lease_region(lease)->access;
    pincache_release(lease);
    return rights;
}

static int acquire_ordinary(struct module *module, struct request request, struct pincache_lease **lease)
{
    if (lookup(persistent_of(module), request.addr, request.length, request.flags, lease))
        return OPAL_SUCCESS;
    request.flags |= module->kind;
    request.transient = !module->leave_pinned;

    /* Send and receive want different rights on one buffer. With both, the new region replaces the old. */
    struct request wider = request;
    wider.flags |= cached_rights(module, &request);
    if (wider.flags != request.flags && acquire(module, module->cache, &wider, lease) == OPAL_SUCCESS)
        return OPAL_SUCCESS;
    return acquire(module, module->cache, &request, lease);
}

/* Transports expect whole pages, and at least one. The length is 0, which is refused, if the range wraps. */
static struct request whole_pages(const void *addr, size_t size)
{
    const uintptr_t mask = (uintptr_t)getpagesize() - 1, first = (uintptr_t)addr & ~mask;
    const uintptr_t last = (uintptr_t)addr + (size ? size - 1 : 0);

    return (struct request){.addr = (void *)first, .length = last < (uintptr_t)addr ? 0 : (last | mask) - first + 1};
}

static __attribute__((noinline)) int register_slowly(struct module *module, const void *addr, size_t size,
                                                     uint32_t flags, unsigned rights,
                                                     mca_rcache_base_registration_t **registration)
{
    struct request request = whole_pages(addr, size);
    struct pincache_lease *lease;
    int result;

    request.flags = rights;
    request.rcache_flags = flags;
    if (!modules_were_used())
        atomic_store_explicit(&used, true, memory_order_relaxed);
    if (flags & ~(uint32_t)MCA_RCACHE_FLAGS_PERSIST || module->kind == PINCACHE_UNCACHED) {
        request.flags |= PINCACHE_UNCACHED;
        result = acquire(module, module->cache, &request, &lease);
    } else {
        result = (flags ? acquire_persistent : acquire_ordinary)(module, request, &lease);
    }
    add_churn(request.length);
    *registration = result == OPAL_SUCCESS ? registration_take(lease) : NULL;
    return result;
}

static int register_range(mca_rcache_base_module_t *base, void *addr, size_t size, uint32_t flags, int32_t access,
                          mca_rcache_base_registration_t **registration)
{
    struct module *const module = module_of(base);
    const unsigned rights = swap_rights((unsigned)access);
    struct pincache_lease *lease;

    if (time_to_unpin(module))
        unpin_dead(module);
    if (flags || pincache_lookup(module->cache, addr, size, rights, &lease))
        return register_slowly(module, addr, size, flags, rights, registration);
    *registration = registration_take(lease);
    return OPAL_SUCCESS;
}

static int deregister(mca_rcache_base_module_t *base, mca_rcache_base_registration_t *registration)
{
    (void)base;
    registration_put(registration);
    return OPAL_SUCCESS;
}

/* To find nothing is a success. What is found must be deregistered. */
static int find(mca_rcache_base_module_t *base, void *addr, size_t size, mca_rcache_base_registration_t **registration)
{
    const struct module *const module = module_of(base);
    const struct request pages = whole_pages(addr, size);
    struct pincache_lease *lease;
    const bool found = lookup(module->cache, pages.addr, pages.length, 0, &lease) ||
                       lookup(persistent_of(module), pages.addr, pages.length, 0, &lease);

    *registration = found ? registration_take(lease) : NULL;
    return OPAL_SUCCESS;
}

static void enlist(struct module *module)
{
    pthread_rwlock_wrlock(&modules_lock);
    module->next = modules;
    modules = module;
    pthread_rwlock_unlock(&modules_lock);
}

static void delist(const struct module *module)
{
    struct module **link = &modules;

    pthread_rwlock_wrlock(&modules_lock);
    while (*link != module)
        link = &(*link)->next;
    *link = module->next;
    pthread_rwlock_unlock(&modules_lock);
}

/* The transport closes its device next, so even what is still in use must go. */
static void finalize(mca_rcache_base_module_t *base)
{
    struct module *const module = module_of(base);

    delist(module);
    if (persistent_of(module))
        pincache_force_close(persistent_of(module));
    pincache_force_close(module->cache);
    OBJ_DESTRUCT(&base->lock);
    free(module->transport.resources.cache_name);
    free(module);
}

/*
 * Stable regions never merge. A merged region is pinned beside those of its parts that are in use, so where locked
 * memory is limited, a job that just fits with grdma might not fit.
 */
static unsigned choose_kind(const struct module *module)
{
    struct pincache_stats stats = {.struct_size = sizeof(stats)};
    struct rlimit memlock;

    if (pincache_get_stats(module->cache, &stats) || stats.monitor == PINCACHE_MONITOR_OFF)
        return PINCACHE_UNCACHED;
    const bool unlimited = getrlimit(RLIMIT_MEMLOCK, &memlock) == 0 && memlock.rlim_cur == RLIM_INFINITY;
    return module->leave_pinned && unlimited ? 0 : PINCACHE_STABLE;
}

static int start(struct module *module, const char *owner, const mca_rcache_base_resources_t *resources)
{
    snprintf(module->name, sizeof(module->name), "%s, %s", owner, resources->cache_name);
    module->transport = (struct transport){&module->base, *resources};
    module->transport.resources.cache_name = strdup(resources->cache_name);
    if (!module->transport.resources.cache_name)
        return -ENOMEM;

    const int error = registrations_open(&module->transport, module->name, &module->cache);
    if (error) {
        free(module->transport.resources.cache_name);
        return error;
    }
    /* Open MPI has decided by now whether it reports unmaps. */
    module->leave_pinned = opal_leave_pinned == 1 || opal_leave_pinned_pipeline;
    module->kind = choose_kind(module);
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
    enlist(module);
    return &module->base;
}

bool modules_were_used(void)
{
    return atomic_load_explicit(&used, memory_order_relaxed);
}
