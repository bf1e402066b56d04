/* UCX's ucs_rcache. The variant is "unbounded", or "limits": any limit makes it keep an LRU list, even if unreached. */
#include <string.h>
#include <ucm/api/ucm.h>
#include <ucp/api/ucp_version.h>
#include <ucs/memory/rcache.h>

#include "peer.h"

/* The two interfaces that we meet: Debian's 1.13 and conda-forge's 1.22. */
#define NEW_UCX (UCP_API_MINOR > 13)

struct keyed_region {
    ucs_rcache_region_t base;
    uint32_t key;
};

static ucs_rcache_t *cache;

static ucs_status_t pin(void *context, ucs_rcache_t *rcache, void *arg, ucs_rcache_region_t *region, uint16_t flags)
{
    (void)context, (void)rcache, (void)arg, (void)flags;
    bytes_pinned += region->super.end - region->super.start;
    ((struct keyed_region *)region)->key = KEY;
    backend_pin();
    return UCS_OK;
}

static void unpin(void *context, ucs_rcache_t *rcache, ucs_rcache_region_t *region)
{
    (void)context, (void)rcache, (void)region;
}

static void describe(void *context, ucs_rcache_t *rcache, ucs_rcache_region_t *region, char *text, size_t max)
{
    (void)context, (void)rcache, (void)region;
    snprintf(text, max, "-");
}

#if NEW_UCX
static void merge(void *context, ucs_rcache_t *rcache, void *arg, ucs_rcache_region_t *region)
{
    (void)context, (void)rcache, (void)arg, (void)region;
}
#endif

bool peer_open(const char *variant, const struct workload *workload)
{
    static ucs_rcache_ops_t ops = {.mem_reg = pin, .mem_dereg = unpin, .dump_region = describe};
    const bool limits = strcmp(variant, "limits") == 0;
    ucs_rcache_params_t params = {
        .region_struct_size = sizeof(struct keyed_region),
        .ucm_events = UCM_EVENT_VM_UNMAPPED,
        .ucm_event_priority = 1000,
        .ops = &ops,
        .max_regions = !limits                 ? (unsigned long)-1
                       : capacity_of(workload) ? capacity_of(workload)
                                               : AMPLE_REGIONS,
        .max_size = limits ? AMPLE_BYTES : SIZE_MAX,
        .max_unreleased = SIZE_MAX,
    };

    if (capacity_of(workload) && !limits)
        return false;
#if NEW_UCX
    ops.merge = merge;
    params.flags = limits ? UCS_RCACHE_FLAG_NEED_LRU_LOCK : 0;
#else
    params.alignment = params.max_alignment = 4 * KIB;
#endif
    REQUIRE(ucs_rcache_create(&params, "bench", NULL, &cache) == UCS_OK);
    return true;
}

typedef ucs_rcache_region_t *peer_lease;

static inline peer_lease peer_get(uintptr_t addr, size_t length, uint64_t *key)
{
    peer_lease lease;

#if NEW_UCX
    REQUIRE(ucs_rcache_get(cache, (void *)addr, length, 4 * KIB, PROT_READ | PROT_WRITE, NULL, &lease) == UCS_OK);
#else
    REQUIRE(ucs_rcache_get(cache, (void *)addr, length, PROT_READ | PROT_WRITE, NULL, &lease) == UCS_OK);
#endif
    *key = ((struct keyed_region *)lease)->key;
    return lease;
}

static inline void peer_put(peer_lease lease)
{
    ucs_rcache_region_put(cache, lease);
}

#include "loops.h"

void peer_invalidate(uintptr_t addr, size_t length)
{
    ucm_vm_munmap((void *)addr, length);
}
