/* pincache, through its shared library. */
#include <pincache/tree.h>

#include "null_backend.h"

/* Stands for a struct ibv_mr: it has the same size, and also comes from malloc. */
struct handle {
    char before[36];
    uint32_t key;
    char after[8];
};

static struct pincache *cache;
static struct pincache_tree *tree;
static bool with_handles;

static int pin(void *context, struct pincache_region *region)
{
    if (with_handles) {
        struct handle *const handle = region->handle = malloc(sizeof(*handle));

        REQUIRE(handle);
        handle->key = KEY;
    }
    bytes_pinned += region->length;
    return null_pin(context, region);
}

bool peer_open(const char *variant, const struct workload *workload)
{
    static const enum pincache_monitor monitors[] = {[HOST] = PINCACHE_MONITOR_HOST,
                                                     [KERNEL_HOOKED] = PINCACHE_MONITOR_AUTO,
                                                     [HOOKS] = PINCACHE_MONITOR_HOOKS,
                                                     [WIDE] = PINCACHE_MONITOR_WIDE};
    const size_t capacity = capacity_of(workload) ? capacity_of(workload) : AMPLE_REGIONS;

    (void)variant;
    if (workload->setting == NO_CACHE || workload->setting == NO_CACHE_HOOKED)
        return true;
    if (is_tree_work(workload)) {
        REQUIRE(pincache_tree_create(NULL, NULL, &tree) == 0);
        return true;
    }
    with_handles = workload->work == HIT_HANDLE;
    REQUIRE(null_open_with(pin, monitors[workload->setting], capacity, &cache) == 0);
    if (stats_of(cache).monitor == PINCACHE_MONITOR_OFF)
        return false;
    REQUIRE(stats_of(cache).hooks == is_hooked(workload));
    return true;
}

typedef struct pincache_lease *peer_lease;

/* This is what pincache_verbs_acquire() does. */
static inline peer_lease peer_get(uintptr_t addr, size_t length, uint64_t *key)
{
    struct pincache_keyed keyed;

    REQUIRE(pincache_acquire_keyed(cache, (void *)addr, length, PINCACHE_LOCAL_WRITE, &keyed) == 0);
    *key = keyed.key;
    return keyed.lease;
}

static inline void peer_put(peer_lease lease)
{
    pincache_release(lease);
}

#include "loops.h"

void peer_touch_by_handle(const uintptr_t *addrs, size_t count, size_t length)
{
    uint64_t keys = 0;

    for (size_t i = 0; i < count; i++) {
        struct pincache_lease *lease;

        REQUIRE(pincache_acquire(cache, (void *)addrs[i], length, PINCACHE_LOCAL_WRITE, &lease) == 0);
        keys += ((const struct handle *)pincache_lease_region(lease)->handle)->key;
        pincache_release(lease);
    }
    REQUIRE(keys == count * KEY);
}

void peer_invalidate(uintptr_t addr, size_t length)
{
    pincache_invalidate(cache, (void *)addr, length);
}

void peer_tree_insert(uintptr_t addr, size_t length)
{
    REQUIRE(pincache_tree_insert(tree, addr, addr + length - 1, (void *)addr, 0) == 0);
}

void peer_tree_delete(uintptr_t addr, size_t length)
{
    REQUIRE(pincache_tree_delete(tree, addr, addr + length - 1, (void *)addr) == 0);
}

void peer_tree_find(const uintptr_t *addrs, size_t count, size_t length)
{
    void *value;

    for (size_t i = 0; i < count; i++)
        REQUIRE(pincache_tree_find(tree, addrs[i], length, &value) == 0 && value == (void *)addrs[i]);
}
