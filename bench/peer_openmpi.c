/* Open MPI 4.1's grdma cache, and the interval tree beneath it. */
#include <opal_config.h>

#include <opal/class/opal_interval_tree.h>
#include <opal/mca/rcache/base/base.h>
#include <opal/runtime/opal.h>
#include <opal/runtime/opal_params.h>

#include "peer.h"

struct keyed_registration {
    mca_rcache_base_registration_t base;
    uint32_t key;
};

static mca_rcache_base_module_t *cache;
static opal_interval_tree_t *tree;

/* grdma has no limit of its own, but evicts when the backend refuses. */
static size_t capacity, regions;

static int pin(void *context, void *base, size_t size, mca_rcache_base_registration_t *registration)
{
    (void)context, (void)base;
    if (capacity && regions == capacity)
        return OPAL_ERR_OUT_OF_RESOURCE;
    regions++;
    ((struct keyed_registration *)registration)->key = KEY;
    bytes_pinned += size;
    backend_pin();
    return OPAL_SUCCESS;
}

static int unpin(void *context, mca_rcache_base_registration_t *registration)
{
    (void)context, (void)registration;
    regions--;
    return OPAL_SUCCESS;
}

bool peer_open(const char *variant, const struct workload *workload)
{
    static char name[] = "bench";
    mca_rcache_base_resources_t resources = {
        .cache_name = name,
        .sizeof_reg = sizeof(struct keyed_registration),
        .register_mem = pin,
        .deregister_mem = unpin,
    };

    (void)variant;
    capacity = capacity_of(workload);
    /* grdma's hit takes time in proportion to the number of regions, so large workloads would take too long. */
    if (!is_tree_work(workload) && !workload->tally && (capacity ? capacity : workload->count) > 1000)
        return false;
    REQUIRE(opal_init(NULL, NULL) == OPAL_SUCCESS);
    opal_set_using_threads(true);
    opal_leave_pinned = 1;
    if (is_tree_work(workload)) {
        tree = OBJ_NEW(opal_interval_tree_t);
        REQUIRE(tree && opal_interval_tree_init(tree) == OPAL_SUCCESS);
        return true;
    }
    REQUIRE(mca_base_framework_open(&opal_rcache_base_framework, 0) == OPAL_SUCCESS);
    cache = mca_rcache_base_module_create("grdma", NULL, &resources);
    REQUIRE(cache);
    return true;
}

typedef mca_rcache_base_registration_t *peer_lease;

static inline peer_lease peer_get(uintptr_t addr, size_t length, uint64_t *key)
{
    peer_lease lease;

    REQUIRE(cache->rcache_register(cache, (void *)addr, length, 0, MCA_RCACHE_ACCESS_ANY, &lease) == OPAL_SUCCESS);
    *key = ((struct keyed_registration *)lease)->key;
    return lease;
}

static inline void peer_put(peer_lease lease)
{
    cache->rcache_deregister(cache, lease);
}

#include "loops.h"

void peer_invalidate(uintptr_t addr, size_t length)
{
    REQUIRE(cache->rcache_invalidate_range(cache, (void *)addr, length) == OPAL_SUCCESS);
}

void peer_tree_insert(uintptr_t addr, size_t length)
{
    REQUIRE(opal_interval_tree_insert(tree, (void *)addr, addr, addr + length - 1) == OPAL_SUCCESS);
}

void peer_tree_delete(uintptr_t addr, size_t length)
{
    REQUIRE(opal_interval_tree_delete(tree, addr, addr + length - 1, (void *)addr) == OPAL_SUCCESS);
}

void peer_tree_find(const uintptr_t *addrs, size_t count, size_t length)
{
    for (size_t i = 0; i < count; i++)
        REQUIRE(opal_interval_tree_find_overlapping(tree, addrs[i], addrs[i] + length - 1) == (void *)addrs[i]);
}
