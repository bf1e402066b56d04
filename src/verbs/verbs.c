/* <pincache/verbs.h>: regions are libibverbs memory regions. */
#include <pincache/verbs.h>

#include <infiniband/verbs.h>
#include <stdlib.h>

#include "base/backend.h"

_Static_assert((int)PINCACHE_LOCAL_WRITE == (int)IBV_ACCESS_LOCAL_WRITE &&
                   (int)PINCACHE_REMOTE_WRITE == (int)IBV_ACCESS_REMOTE_WRITE &&
                   (int)PINCACHE_REMOTE_READ == (int)IBV_ACCESS_REMOTE_READ &&
                   (int)PINCACHE_REMOTE_ATOMIC == (int)IBV_ACCESS_REMOTE_ATOMIC,
               "rights are passed on as they are");

#define EXTRA_ACCESS \
    ((unsigned)(IBV_ACCESS_MW_BIND | IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE))

struct verbs {
    struct ibv_pd *pd;
    unsigned extra_access;
};

static int verbs_pin(void *context, struct pincache_region *region)
{
    const struct verbs *const verbs = context;

    errno = 0;
    region->handle = ibv_reg_mr(verbs->pd, region->addr, region->length, region->access | verbs->extra_access);
    if (region->handle)
        return 0;
    return errno ? -errno : -EIO;
}

static int verbs_unpin(void *context, const struct pincache_region *region)
{
    /* A positive errno, except from providers that return -1 and set errno. */
    const int result = ibv_dereg_mr(region->handle);

    (void)context;
    return result >= 0 ? -result : -EIO;
}

int pincache_verbs_open(struct ibv_pd *pd, unsigned extra_access, const struct pincache_config *config,
                        struct pincache **cache)
{
    if (!pd || !cache || extra_access & ~EXTRA_ACCESS)
        return -EINVAL;
    struct verbs *const verbs = malloc(sizeof(*verbs));
    if (!verbs)
        return -ENOMEM;
    *verbs = (struct verbs){pd, extra_access};

    const struct pincache_backend backend = {
        .struct_size = sizeof(backend),
        .name = "verbs",
        .context = verbs,
        .pin = verbs_pin,
        .unpin = verbs_unpin,
        .close = free,
        .default_max_bytes = backend_max_bytes(),
        .flags = PINCACHE_BACKEND_MEMLOCK,
    };
    struct pincache_config ours;
    int error = backend_config(&ours, config, &backend);
    if (!error)
        error = pincache_open(&ours, cache);
    if (error)
        free(verbs);
    return error;
}

struct ibv_mr *pincache_verbs_mr(const struct pincache_region *region)
{
    return region ? region->handle : NULL;
}
