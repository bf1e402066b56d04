#include "registration.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>

#include "settings.h"

/* What pin() needs beyond the region. It runs on the acquiring thread, so a thread-local variable can carry this. */
struct call {
    struct pincache *cache;
    const struct request *request;
};

static THREAD_LOCAL const struct call *current_call;

static void free_registration(struct registration *registration)
{
    OBJ_DESTRUCT(&registration->base);
    free(registration);
}

/* Have the transport register [addr, addr + length). Returns its result. */
static int make(const struct transport *transport, void *addr, size_t length, uint32_t rcache_flags, int32_t access,
                struct registration **made)
{
    const mca_rcache_base_resources_t *const resources = &transport->resources;
    const size_t size = offsetof(struct registration, base) + resources->sizeof_reg;
    struct registration *const registration = calloc(1, size);

    if (!registration)
        return OPAL_ERR_OUT_OF_RESOURCE;
    mca_rcache_base_registration_t *const base = &registration->base;

    OBJ_CONSTRUCT(base, mca_rcache_base_registration_t);
    base->rcache = transport->module;
    base->base = addr;
    base->bound = (unsigned char *)((uintptr_t)addr + length - 1);
    base->ref_count = 1;
    base->flags = rcache_flags;
    base->access_flags = access;

    const int result = resources->register_mem(resources->reg_data, addr, length, base);
    if (result == OPAL_SUCCESS)
        *made = registration;
    else
        free_registration(registration);
    return result;
}

static int deregister(const struct transport *transport, struct registration *registration)
{
    return transport->resources.deregister_mem(transport->resources.reg_data, &registration->base);
}

static int pin(void *context, struct pincache_region *region)
{
    const struct call *const call = current_call;
    struct registration *registration;
    const int result = make(context, region->addr, region->length, call->request->rcache_flags,
                            (int32_t)swap_rights(region->access), &registration);

    if (result != OPAL_SUCCESS)
        return result == OPAL_ERR_OUT_OF_RESOURCE ? -ENOMEM : -EIO;
    if (call->request->transient) {
        registration->lifetime = LIFETIME_TRANSIENT;
        registration->transient.cache = call->cache;
    }
    region->handle = registration;
    return 0;
}

static int unpin(void *context, const struct pincache_region *region)
{
    if (deregister(context, region->handle) != OPAL_SUCCESS)
        return -EIO;
    free_registration(region->handle);
    return 0;
}

int registrations_open(struct transport *transport, const char *name, enum pincache_monitor monitor,
                       struct pincache **cache)
{
    /* RLIMIT_MEMLOCK sets no limit here, as some transports lock nothing. With the others, a failed pin evicts. */
    const struct pincache_backend backend = {
        .struct_size = sizeof(backend),
        .name = name,
        .context = transport,
        .pin = pin,
        .unpin = unpin,
        .flags = PINCACHE_BACKEND_MEMLOCK | PINCACHE_BACKEND_OWN_THREADS,
    };
    const struct pincache_config config = {
        .struct_size = sizeof(config),
        .backend = &backend,
        .monitor = monitor,
        /* A transport need not be thread-safe unless the job asked for threads, so no thread of ours may call it. */
        .reclaim = PINCACHE_RECLAIM_MANUAL,
        /* No limit by default, as in grdma. PINCACHE_MAX_REGIONS applies only if this field is left 0. */
        .max_regions = settings_limit_regions() ? 0 : SIZE_MAX,
    };

    return pincache_open(&config, cache);
}

bool registrations_acquire(struct pincache *cache, const struct request *request, struct pincache_lease **lease)
{
    const struct call call = {cache, request}, *const outer = current_call;

    current_call = &call;
    const int error = request->tag ? pincache_acquire_tagged(cache, request->addr, request->length, request->flags,
                                                             request->tag, NULL, lease)
                                   : pincache_acquire(cache, request->addr, request->length, request->flags, lease);
    current_call = outer;
    return error == 0;
}

int registration_make_direct(struct transport *transport, const struct request *request, int32_t access,
                             mca_rcache_base_registration_t **made)
{
    struct registration *registration;
    const int result = make(transport, request->addr, request->length, request->rcache_flags, access, &registration);

    if (result != OPAL_SUCCESS)
        return result;
    registration->lifetime = LIFETIME_DIRECT;
    registration->direct.transport = transport;
    pthread_mutex_lock(&transport->lock);
    LIST_INSERT_HEAD(&transport->direct, registration, direct.link);
    pthread_mutex_unlock(&transport->lock);
    *made = &registration->base;
    return OPAL_SUCCESS;
}

/* If the transport fails to deregister it, the registration stays on the list, and finalizing tries again. */
static int put_direct(struct registration *registration)
{
    struct transport *const transport = registration->direct.transport;
    const int result = deregister(transport, registration);

    if (result != OPAL_SUCCESS)
        return result;
    pthread_mutex_lock(&transport->lock);
    LIST_REMOVE(registration, direct.link);
    pthread_mutex_unlock(&transport->lock);
    free_registration(registration);
    return OPAL_SUCCESS;
}

void registrations_end_direct(struct transport *transport)
{
    for (struct registration *registration = LIST_FIRST(&transport->direct), *next; registration; registration = next) {
        next = LIST_NEXT(registration, direct.link);
        deregister(transport, registration);
        free_registration(registration);
    }
}

static void put_transient(struct registration *registration)
{
    const mca_rcache_base_registration_t *const base = &registration->base;
    struct pincache *const cache = registration->transient.cache;

    /*
     * Another thread may take the registration after the count reaches 0 and before we invalidate. Its lease keeps the
     * region pinned, and its own put brings the count to 0 and invalidates again.
     */
    if (atomic_fetch_sub_explicit(&registration->transient.users, 1, memory_order_relaxed) == 1)
        pincache_invalidate(cache, base->base, (size_t)(base->bound - base->base) + 1);
    pincache_release(atomic_load_explicit(&registration->lease, memory_order_relaxed));
    /* Every user tries to unpin, because the one that brought the count to 0 need not be the last to release. */
    pincache_progress(cache, UINT_MAX);
}

int registration_put_slowly(struct registration *registration)
{
    if (registration->lifetime == LIFETIME_DIRECT)
        return put_direct(registration);
    put_transient(registration);
    return OPAL_SUCCESS;
}
