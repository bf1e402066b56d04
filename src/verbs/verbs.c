/* <pincache/verbs.h>: regions are libibverbs memory regions. */
#include <pincache/verbs.h>

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdlib.h>

#include "base/backend.h"
#include "verbs/dontfork.h"

_Static_assert((int)PINCACHE_LOCAL_WRITE == (int)IBV_ACCESS_LOCAL_WRITE &&
                   (int)PINCACHE_REMOTE_WRITE == (int)IBV_ACCESS_REMOTE_WRITE &&
                   (int)PINCACHE_REMOTE_READ == (int)IBV_ACCESS_REMOTE_READ &&
                   (int)PINCACHE_REMOTE_ATOMIC == (int)IBV_ACCESS_REMOTE_ATOMIC,
               "rights are passed on as they are");

/* pincache_verbs_acquire() lets the cache write a struct pincache_keyed over the caller's keys. */
_Static_assert(sizeof(struct pincache_verbs_keys) == sizeof(struct pincache_keyed) &&
                   offsetof(struct pincache_verbs_keys, lkey) == offsetof(struct pincache_keyed, key),
               "lkey and rkey lie where the key does");

#define EXTRA_ACCESS \
    ((unsigned)(IBV_ACCESS_MW_BIND | IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE))

typedef struct ibv_mr *reg_dmabuf_function(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd,
                                           int access);

struct verbs {
    struct ibv_pd *pd;
    unsigned extra_access;
    reg_dmabuf_function *reg_dmabuf; /* ibv_reg_dmabuf_mr from dlsym(); NULL, as an older libibverbs lacks it */
    struct dontfork_entry dontfork;
};

/*
 * pincache_verbs_acquire_dmabuf() passes its allocation in current_dmabuf to pin, which runs on the same thread. It
 * marks the request with &dmabuf_mark as its arg, which no caller of pincache_acquire_tagged() can pass by chance.
 */
static char dmabuf_mark;
static _Thread_local const struct pincache_dmabuf *current_dmabuf;

/* Make @mr the region's handle, or if libibverbs returned NULL, return its errno. */
static int set_handle(struct pincache_region *region, struct ibv_mr *mr)
{
    if (!mr)
        return errno ? -errno : -EIO;
    region->handle = mr;
    return 0;
}

static int pin_memory(struct verbs *verbs, struct pincache_region *region)
{
    const unsigned access = region->access | verbs->extra_access;

    errno = 0;
    const int error = set_handle(region, ibv_reg_mr(verbs->pd, region->addr, region->length, access));
    if (!error && !(access & IBV_ACCESS_ON_DEMAND))
        dontfork_note_registration(&verbs->dontfork);
    return error;
}

/* The iova is the allocation's address, so that work requests use the device's own pointers. */
static int pin_dmabuf(const struct verbs *verbs, struct pincache_region *region)
{
    /* The kernel refuses a dmabuf with any other flag. */
    const unsigned access = region->access | (verbs->extra_access & IBV_ACCESS_RELAXED_ORDERING);
    uint64_t offset = 0;

    if (!verbs->reg_dmabuf)
        return -EOPNOTSUPP;
    const int fd = current_dmabuf->export_fd(current_dmabuf->context, &offset);
    if (fd < 0)
        return fd;
    errno = 0;
    const int error = set_handle(
        region, verbs->reg_dmabuf(verbs->pd, offset, region->length, (uintptr_t)region->addr, fd, (int)access));
    /* The memory region has its own reference to the dmabuf. */
    close(fd);
    return error;
}

static int verbs_pin(void *context, struct pincache_region *region)
{
    return region->arg == &dmabuf_mark ? pin_dmabuf(context, region) : pin_memory(context, region);
}

static int verbs_unpin(void *context, const struct pincache_region *region)
{
    /* The result is a positive errno, except from providers that return -1. */
    const int result = ibv_dereg_mr(region->handle);

    (void)context;
    return result >= 0 ? -result : -EIO;
}

/* The lkey and the rkey, in the byte order of struct pincache_verbs_keys. */
static uint64_t verbs_key(void *context, const struct pincache_region *region)
{
    const struct ibv_mr *const mr = region->handle;
    const uint32_t keys[2] = {mr->lkey, mr->rkey};
    uint64_t key;

    (void)context;
    memcpy(&key, keys, sizeof(key));
    return key;
}

static void verbs_close(void *context)
{
    struct verbs *const verbs = context;

    dontfork_forget(&verbs->dontfork);
    free(verbs);
}

/* A device that will not tell its limits is taken to have none. */
static void describe_device(struct pincache_backend *backend, struct ibv_context *context)
{
    struct ibv_device_attr limits;

    backend->device = ibv_get_device_name(context->device);
    if (ibv_query_device(context, &limits))
        return;
    backend->max_region_bytes = limits.max_mr_size < SIZE_MAX ? (size_t)limits.max_mr_size : 0;
    backend->max_regions = limits.max_mr > 0 ? (size_t)limits.max_mr : 0;
}

int pincache_verbs_open(struct ibv_pd *pd, unsigned extra_access, const struct pincache_config *config,
                        struct pincache **cache)
{
    struct pincache_backend backend = {
        .struct_size = sizeof(backend),
        .name = "verbs",
        .pin = verbs_pin,
        .unpin = verbs_unpin,
        .key = verbs_key,
        .close = verbs_close,
        .default_max_bytes = backend_max_bytes(),
        .flags = PINCACHE_BACKEND_MEMLOCK,
    };
    struct pincache_config ours;
    int error = pd && cache && !(extra_access & ~EXTRA_ACCESS) ? backend_config(&ours, config, &backend) : -EINVAL;

    if (error)
        return error;
    struct verbs *const verbs = backend.context = malloc(sizeof(*verbs));
    if (!verbs)
        return -ENOMEM;
    *verbs = (struct verbs){.pd = pd,
                            .extra_access = extra_access,
                            .reg_dmabuf = (reg_dmabuf_function *)dlsym(RTLD_DEFAULT, "ibv_reg_dmabuf_mr")};
    describe_device(&backend, pd->context);
    error = pincache_open(&ours, &verbs->dontfork.cache);
    if (error)
        free(verbs);
    else
        *cache = verbs->dontfork.cache;
    return error;
}

int pincache_verbs_acquire(struct pincache *cache, const void *addr, size_t length, unsigned flags,
                           struct pincache_verbs_keys *keys)
{
    return pincache_acquire_keyed(cache, addr, length, flags, (struct pincache_keyed *)keys);
}

int pincache_verbs_acquire_dmabuf(struct pincache *cache, const struct pincache_dmabuf *allocation, unsigned flags,
                                  struct pincache_verbs_keys *keys)
{
    /* Calls may nest, since export_fd may acquire another allocation. */
    const struct pincache_dmabuf *const outer = current_dmabuf;
    struct pincache_dmabuf ours;
    struct pincache_lease *lease;
    int error = allocation && keys ? sized_read(&ours, sizeof(ours), allocation) : -EINVAL;

    if (error)
        return error;
    if (!ours.export_fd)
        return -EINVAL;
    current_dmabuf = &ours;
    error =
        pincache_acquire_tagged(cache, ours.base, ours.length, flags | PINCACHE_DEVICE, ours.tag, &dmabuf_mark, &lease);
    current_dmabuf = outer;
    if (error)
        return error;
    const struct ibv_mr *const mr = pincache_verbs_mr(pincache_lease_region(lease));
    *keys = (struct pincache_verbs_keys){lease, mr->lkey, mr->rkey};
    return 0;
}

struct ibv_mr *pincache_verbs_mr(const struct pincache_region *region)
{
    return region ? region->handle : NULL;
}
