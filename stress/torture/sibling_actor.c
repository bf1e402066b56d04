/* Caches that come and go beside the round's. All draw on the memlock limit, so each evicts from the others. */
#include "actors.h"

#include "taps.h"

struct sibling {
    counter pinned;
    bool closed;
};

static void check_callback(const struct sibling *sibling)
{
    REQUIRE(pincache_torture_locks_held() == 0, "P2: a callback ran with a lock held");
    chaos_delay();
    REQUIRE(!sibling->closed, "P4: a callback ran after its backend was closed");
}

static int pin(void *context, struct pincache_region *region)
{
    struct sibling *const sibling = context;

    check_callback(sibling);
    if (chaos_strikes(64))
        return -ENOMEM;
    region->handle = sibling;
    tally(&sibling->pinned);
    return 0;
}

static int unpin(void *context, const struct pincache_region *region)
{
    struct sibling *const sibling = context;

    check_callback(sibling);
    REQUIRE(region->handle == sibling && atomic_fetch_sub_explicit(&sibling->pinned, 1, memory_order_relaxed) > 0,
            "P4: a region was unpinned twice");
    return 0;
}

static void close_backend(void *context)
{
    struct sibling *const sibling = context;

    check_callback(sibling);
    sibling->closed = true;
}

void step_sibling(void)
{
    struct sibling sibling = {0};
    const struct pincache_backend backend = {
        sizeof(backend), "sibling", &sibling, pin, unpin, close_backend, .flags = PINCACHE_BACKEND_MEMLOCK,
    };
    const struct pincache_config config = {
        sizeof(config),        &backend,
        PINCACHE_MONITOR_HOST, one_in(2) ? PINCACHE_RECLAIM_THREAD : PINCACHE_RECLAIM_MANUAL,
        .max_regions = 8,
    };
    struct pincache *own_cache;
    const int error = open_without_oracle(&config, &own_cache);

    /* -EAGAIN means that the stack of the cache's thread could not be mapped. */
    CHECK(!error || error == -ENOMEM || error == -EAGAIN);
    if (error)
        return;
    /* This backend pins nothing. We use the buffers' addresses only so that pincache_invalidate_all() finds regions. */
    for (size_t steps = draw(64); steps; steps--) {
        struct pincache_lease *lease = NULL;

        pincache_acquire(own_cache, buffer_address(draw(BUFFERS)), BUFFER_SIZE, 0, &lease);
        pincache_release(lease);
    }
    usleep((useconds_t)draw(1000));
    CHECK(pincache_close(own_cache) == 0);
    REQUIRE(sibling.closed && get(&sibling.pinned) == 0, "P4: close left a region pinned");
}
