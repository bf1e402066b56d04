/* A pincache whose backend is free of cost. */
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

static inline int null_open(enum pincache_monitor monitor, struct pincache **cache)
{
    const struct pincache_backend backend = {.struct_size = sizeof(backend), .pin = null_pin, .unpin = null_unpin};
    const struct pincache_config config = {
        .struct_size = sizeof(config), .backend = &backend, .monitor = monitor, .max_regions = 4000000};

    return pincache_open(&config, cache);
}

#endif
