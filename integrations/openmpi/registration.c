#include "registration.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>

#include "settings.h"

/* What a region cannot carry to pin, or an errno back. Pin runs on the acquiring thread. */
struct call {
    struct pincache *cache;
    const struct request *request;
    int refusal; /* the transport's last result */
};

static _Thread_local struct call *current_call;

static struct registration *new_registration(const struct transport *transport, const struct pincache_region *region)
{
    const size_t size = offsetof(struct registration, base) + transport->resources.sizeof_reg;
    struct registration *const registration = calloc(1, size);

    if (!registration)
        return NULL;
    mca_rcache_base_registration_t *const base = &registration->base;

    registration->transient_in = current_call->request->transient ? current_call->cache : NULL;
    OBJ_CONSTRUCT(base, mca_rcache_base_registration_t);
    base->rcache = transport->module;
    base->base = region->addr;
    base->bound = base->base + (region->length - 1);
    base->ref_count = 1;
    base->flags = current_call->request->rcache_flags;
    base->access_flags = (int32_t)swap_rights(region->access);
    return registration;
}

static void free_registration(struct registration *registration)
{
    OBJ_DESTRUCT(&registration->base);
    free(registration);
}

static int pin(void *context, struct pincache_region *region)
{
    const struct transport *const transport = context;
    const mca_rcache_base_resources_t *const resources = &transport->resources;
    struct registration *const registration = new_registration(transport, region);

    if (!registration)
        return -ENOMEM;
    const int result = resources->register_mem(resources->reg_data, region->addr, region->length, &registration->base);
    if (result != OPAL_SUCCESS) {
        free_registration(registration);
        current_call->refusal = result;
        return result == OPAL_ERR_OUT_OF_RESOURCE ? -ENOMEM : -EIO;
    }
    region->handle = registration;
    return 0;
}

static int unpin(void *context, const struct pincache_region *region)
{
    const mca_rcache_base_resources_t *const resources = &((const struct transport *)context)->resources;
    struct registration *const registration = region->handle;

    if (resources->deregister_mem(resources->reg_data, &registration->base) != OPAL_SUCCESS)
        return -EIO;
    free_registration(registration);
    return 0;
}

int registrations_open(struct transport *transport, const char *name, struct pincache **cache)
{
    /* No limit comes from RLIMIT_MEMLOCK, as some transports lock nothing. The others say when they are full. */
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
        .monitor = PINCACHE_MONITOR_HOST,
        /* A transport need not be thread-safe unless the job asked for threads, so only the job's own may call it. */
        .reclaim = PINCACHE_RECLAIM_MANUAL,
        /* Like grdma, refuse nothing that the transport would take. The setting fills only a field that is 0. */
        .max_regions = settings_limit_regions() ? 0 : SIZE_MAX,
    };

    return pincache_open(&config, cache);
}

int registrations_acquire(struct pincache *cache, const struct request *request, struct pincache_lease **lease)
{
    struct call call = {cache, request, OPAL_ERROR}, *const outer = current_call;

    current_call = &call;
    const int error = pincache_acquire(cache, request->addr, request->length, request->flags, lease);
    current_call = outer;

    switch (error) {
    case 0:
        return OPAL_SUCCESS;
    case -ENOMEM:
    case -EAGAIN:
        return OPAL_ERR_OUT_OF_RESOURCE;
    case -EINVAL:
        return OPAL_ERR_BAD_PARAM;
    default:
        return call.refusal;
    }
}

void registration_put_transient(struct registration *registration)
{
    const mca_rcache_base_registration_t *const base = &registration->base;
    struct pincache *const cache = registration->transient_in;

    /* A user who arrives just then holds a lease all the same, and comes by here in turn. */
    if (atomic_fetch_sub_explicit(&registration->users, 1, memory_order_relaxed) == 1)
        pincache_invalidate(cache, base->base, (size_t)(base->bound - base->base) + 1);
    pincache_release(atomic_load_explicit(&registration->lease, memory_order_relaxed));
    /* Every user tries: the last to be counted need not be the last to release. */
    pincache_progress(cache, UINT_MAX);
}
