/* A cache whose backend costs nothing. */
#ifndef BENCH_NULL_BACKEND_H
#define BENCH_NULL_BACKEND_H

#include <pincache/pincache.h>

#include "peer.h"

static inline int null_pin(void *context, struct pincache_region *region)
{
    (void)context;
    (void)region;
    backend_pin();
    return 0;
}

static inline int null_unpin(void *context, const struct pincache_region *region)
{
    (void)context;
    (void)region;
    return 0;
}

static inline uint64_t null_key(void *context, const struct pincache_region *region)
{
    (void)context;
    (void)region;
    return KEY;
}

static inline int null_open_with(int (*pin)(void *context, struct pincache_region *region),
                                 enum pincache_monitor monitor, size_t max_regions, struct pincache **cache)
{
    const struct pincache_backend backend = {
        .struct_size = sizeof(backend), .pin = pin, .unpin = null_unpin, .key = null_key};
    const struct pincache_config config = {.struct_size = sizeof(config),
                                           .backend = &backend,
                                           .monitor = monitor,
                                           .max_bytes = AMPLE_BYTES,
                                           .max_regions = max_regions};

    return pincache_open(&config, cache);
}

static inline int null_open(enum pincache_monitor monitor, struct pincache **cache)
{
    return null_open_with(null_pin, monitor, AMPLE_REGIONS, cache);
}

static inline struct pincache_stats stats_of(struct pincache *cache)
{
    struct pincache_stats stats = {.struct_size = sizeof(stats)};

    REQUIRE(pincache_get_stats(cache, &stats) == 0);
    return stats;
}

#endif
