/* glibc's malloc, and a lease on each block. The lease ends at once, which is the cheapest way to hold one. */
#include "allocator.h"

static struct pincache *own_cache;

static void malloc_open(struct pincache *cache)
{
    own_cache = cache;
}

static void *malloc_and_acquire(size_t size)
{
    char *const addr = malloc(size);
    struct pincache_lease *lease;

    REQUIRE(addr);
    /* Without this write, gcc warns that the call reads uninitialised memory. */
    *addr = 0;
    REQUIRE(pincache_acquire(own_cache, addr, size, PINCACHE_LOCAL_WRITE, &lease) == 0);
    pincache_release(lease);
    return addr;
}

const struct allocator malloc_allocator = {malloc_open, malloc_and_acquire, free, NULL};
