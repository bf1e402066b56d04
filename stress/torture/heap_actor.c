/* Threads reuse each other's addresses through malloc and free, whose system calls no wrapper sees. */
#include "actors.h"

/* More than glibc ever takes from a heap, so every block is a new mapping. */
#define BLOCK_SIZE (33 * MIB)

static struct pincache *cache;
static bool host_invalidates;

void heap_actor_begin(struct pincache *opened, enum pincache_monitor monitor)
{
    cache = opened;
    host_invalidates = monitor == PINCACHE_MONITOR_HOST;
}

void step_heap(void)
{
    const uint64_t pins = oracle_pins();
    char *const block = malloc(BLOCK_SIZE);

    CHECK(block);
    /* A miss, and then hits, which the hooks come to trust. */
    for (size_t uses = 1 + draw(4); uses; uses--) {
        struct pincache_lease *lease;

        if (pincache_acquire(cache, block + BLOCK_SIZE - 64, 1, PINCACHE_LOCAL_WRITE, &lease) == 0) {
            oracle_leased(pincache_lease_region(lease));
            oracle_check_newer(pincache_lease_region(lease), pins);
            oracle_releasing(pincache_lease_region(lease));
            pincache_release(lease);
        }
    }
    if (host_invalidates)
        pincache_invalidate(cache, block, BLOCK_SIZE);
    free(block);
    if (one_in(4))
        usleep((useconds_t)draw(2000));
}
