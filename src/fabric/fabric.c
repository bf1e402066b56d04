/* <pincache/fabric.h>: regions are libfabric memory regions. Every call used is inline, so libfabric is not linked. */
#include <pincache/fabric.h>

#include <rdma/fi_domain.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/backend.h"
#include "fabric/open.h"

/*
 * libfabric's OFI_MR_NOCACHE, in the bits that fabric.h leaves to providers. It keeps a registration out of the
 * provider's own cache, which could otherwise answer a pin with a stale registration of pages that were unmapped.
 */
#define SKIP_PROVIDER_CACHE (1ULL << 60)

/* Our keys fit in 32 bits. They are above those of programs, which count from 0, and below those of ofi_rxm. */
enum { FIRST_KEY = 1 << 30, KEY_COUNT = 1 << 30, KEY_TRIES = 1024 };

/* A newer libfabric reads fields that our headers lack, if the program asked for the newer API. They must be zero. */
struct padded_attr {
    struct fi_mr_attr attr;
    uint64_t later_fields[16];
};

static uint64_t access_for(unsigned rights)
{
    return FI_SEND | FI_WRITE | (rights & PINCACHE_LOCAL_WRITE ? FI_RECV | FI_READ : 0) |
           (rights & PINCACHE_REMOTE_READ ? FI_REMOTE_READ : 0) |
           (rights & (PINCACHE_REMOTE_WRITE | PINCACHE_REMOTE_ATOMIC) ? FI_REMOTE_WRITE : 0);
}

/* Register, and try the next key while the provider says that one is taken. With FI_MR_PROV_KEY it ignores ours. */
static int register_with_key(struct fid_domain *domain, struct fi_mr_attr *attr, uint64_t flags, struct fid_mr **mr)
{
    static _Atomic uint32_t next_key;
    int error = -FI_ENOKEY;

    for (unsigned i = 0; i < KEY_TRIES && error == -FI_ENOKEY; i++) {
        attr->requested_key = FIRST_KEY + atomic_fetch_add_explicit(&next_key, 1, memory_order_relaxed) % KEY_COUNT;
        error = fi_mr_regattr(domain, attr, flags, mr);
    }
    return error;
}

static int fabric_pin(void *context, struct pincache_region *region)
{
    struct fid_domain *const domain = context;
    const struct fi_mr_attr *const kind = region->arg;
    const struct iovec range = {region->addr, region->length};
    struct padded_attr padded = {.attr = {.mr_iov = &range, .iov_count = 1, .access = access_for(region->access)}};
    struct fid_mr *mr = NULL;

    if (kind) {
        padded.attr.iface = kind->iface;
        padded.attr.device = kind->device;
    }
    int error = register_with_key(domain, &padded.attr, SKIP_PROVIDER_CACHE, &mr);
    /* Some providers refuse a flag that they do not know. */
    if (error == -FI_EBADFLAGS || error == -FI_EINVAL)
        error = register_with_key(domain, &padded.attr, 0, &mr);
    if (!error)
        region->handle = mr;
    return error;
}

static int fabric_unpin(void *context, const struct pincache_region *region)
{
    (void)context;
    return fi_close(&pincache_fabric_mr(region)->fid);
}

static uint64_t fabric_key(void *context, const struct pincache_region *region)
{
    (void)context;
    return fi_mr_key(pincache_fabric_mr(region));
}

int fabric_open(struct fid_domain *domain, const struct pincache_config *config,
                uint64_t (*key)(void *context, const struct pincache_region *region), struct pincache **cache)
{
    /* RLIMIT_MEMLOCK sets no limit here, as some providers lock nothing. With the others, a failed pin evicts. */
    struct pincache_backend backend = {
        .struct_size = sizeof(backend),
        .name = "libfabric",
        .context = domain,
        .pin = fabric_pin,
        .unpin = fabric_unpin,
        .key = key,
        .flags = PINCACHE_BACKEND_MEMLOCK,
    };
    struct pincache_config ours;

    if (!domain || domain->fid.fclass != FI_CLASS_DOMAIN || !cache)
        return -EINVAL;
    const int error = backend_config(&ours, config, &backend);
    if (error)
        return error;
    /* Such a program may serialize its calls to the domain, so a sibling cache must not unpin from another thread. */
    if (ours.reclaim == PINCACHE_RECLAIM_MANUAL)
        backend.flags |= PINCACHE_BACKEND_OWN_THREADS;
    return pincache_open(&ours, cache);
}

int pincache_fabric_open(struct fid_domain *domain, const struct pincache_config *config, struct pincache **cache)
{
    return fabric_open(domain, config, fabric_key, cache);
}

struct fid_mr *pincache_fabric_mr(const struct pincache_region *region)
{
    return region ? region->handle : NULL;
}
