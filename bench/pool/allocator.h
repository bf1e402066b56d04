/* A way to get registered memory. Each has a cache of its own. */
#ifndef BENCH_POOL_ALLOCATOR_H
#define BENCH_POOL_ALLOCATOR_H

#include <pincache/pincache.h>

#include "../measure.h"

struct allocator {
    void (*open)(struct pincache *cache);
    void *(*alloc)(size_t size);
    void (*free)(void *addr);
    void (*close)(void); /* NULL for all but the pool; the others last until the process exits */
};

extern const struct allocator pool_allocator, malloc_allocator, basic_allocator;

#endif
