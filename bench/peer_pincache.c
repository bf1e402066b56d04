/* pincache, through its shared library, with the HOST monitor unless the workload is hooked. */
#include <pincache/tree.h>

#include "null_backend.h"

static struct pincache *cache;
static struct pincache_tree *tree;

static int pin(void *context, struct pincache_region *region)
{
    bytes_pinned += region->length;
    return null_pin(context, region);
}

bool peer_open(const char *variant, const struct workload *workload)
{
    const size_t room = room_of(workload) ? room_of(workload) : AMPLE_REGIONS;
    const enum pincache_monitor monitor = is_hooked(workload) ? PINCACHE_MONITOR_AUTO : PINCACHE_MONITOR_HOST;
    struct pincache_stats stats = {.struct_size = sizeof(stats)};

    (void)variant;
    if (is_tree_work(workload)) {
        REQUIRE(pincache_tree_create(NULL, NULL, &tree) == 0);
        return true;
    }
    REQUIRE(null_open_with(pin, monitor, room, &cache) == 0 && pincache_get_stats(cache, &stats) == 0);
    if (stats.monitor == PINCACHE_MONITOR_OFF)
        return false;
    REQUIRE(stats.hooks == is_hooked(workload));
    return true;
}

typedef struct pincache_lease *peer_lease;

static inline peer_lease peer_get(uintptr_t addr, size_t length)
{
    peer_lease lease;

    REQUIRE(pincache_acquire(cache, (void *)addr, length, PINCACHE_LOCAL_WRITE, &lease) == 0);
    return lease;
}

static inline void peer_put(peer_lease lease)
{
    pincache_release(lease);
}

#include "loops.h"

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
