/* Open MPI's basic allocator, over large segments that are registered once. It is not asked for a block's region. */
#include <opal_config.h>

/* The allocators' header needs these first. */
#include <opal/constants.h>
#include <opal/mca/base/base.h>

#include <opal/mca/allocator/base/base.h>
#include <opal/memoryhooks/memory.h>
#include <opal/runtime/opal.h>
#include <sys/mman.h>

#include "allocator.h"

#define SEGMENT_SIZE ((size_t)64 << 20)

static mca_allocator_base_module_t *basic;

static void *segment_alloc(void *cache, size_t *size)
{
    void *const addr = mmap(NULL, SEGMENT_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct pincache_lease *lease;

    REQUIRE(addr != MAP_FAILED && *size <= SEGMENT_SIZE);
    REQUIRE(pincache_acquire(cache, addr, SEGMENT_SIZE, PINCACHE_LOCAL_WRITE | PINCACHE_STABLE, &lease) == 0);
    pincache_release(lease);
    *size = SEGMENT_SIZE;
    return addr;
}

static void segment_free(void *cache, void *addr)
{
    pincache_invalidate(cache, addr, SEGMENT_SIZE);
    REQUIRE(munmap(addr, SEGMENT_SIZE) == 0);
}

static void basic_open(struct pincache *cache)
{
    REQUIRE(opal_init_util(NULL, NULL) == OPAL_SUCCESS);
    opal_set_using_threads(true);
    REQUIRE(mca_base_framework_open(&opal_allocator_base_framework, 0) == OPAL_SUCCESS);
    /* Its memory hooks would slow the other peers in this process. */
    REQUIRE(opal_mem_hooks_support_level() == 0);

    const mca_allocator_base_component_t *const component = mca_allocator_component_lookup("basic");
    REQUIRE(component);
    basic = component->allocator_init(true, segment_alloc, segment_free, cache);
    REQUIRE(basic);
}

static void *basic_alloc(size_t size)
{
    void *const addr = basic->alc_alloc(basic, size, 0);

    REQUIRE(addr);
    return addr;
}

static void basic_free(void *addr)
{
    basic->alc_free(basic, addr);
}

const struct allocator basic_allocator = {basic_open, basic_alloc, basic_free, NULL};
