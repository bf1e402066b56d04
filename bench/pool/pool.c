/* The pool, with its default settings. */
#include <pincache/pool.h>

#include "allocator.h"

static struct pincache_pool *pool;

static void pool_open(struct pincache *cache)
{
    REQUIRE(pincache_pool_create(cache, NULL, &pool) == 0);
}

static void *pool_alloc(size_t size)
{
    const struct pincache_region *region;
    void *addr;

    REQUIRE(pincache_pool_alloc(pool, size, 0, &addr, &region) == 0);
    return addr;
}

static void pool_free(void *addr)
{
    REQUIRE(pincache_pool_free(pool, addr) == 0);
}

static void pool_close(void)
{
    pincache_pool_destroy(pool);
}

const struct allocator pool_allocator = {pool_open, pool_alloc, pool_free, pool_close};
