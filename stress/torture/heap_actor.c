/*
 * Threads reuse each other's addresses through malloc, realloc and free, whose system calls no wrapper sees, and
 * through mremap.
 */
#include <malloc.h>
#include <sched.h>

#include "actors.h"

/* More than glibc ever takes from a heap, so every block is a new mapping. */
#define BLOCK_SIZE (33 * MIB)

/*
 * Acquire the range a few times: a miss, and then hits, which validate its page. Part of the range was allocated after
 * the oracle had counted @pins, so a region from one of those pins would be stale.
 */
static void use(const char *addr, size_t length, uint64_t pins)
{
    for (size_t uses = 1 + draw(4); uses; uses--) {
        struct pincache_lease *lease;

        if (pincache_acquire(cache, addr, length, PINCACHE_LOCAL_WRITE, &lease) == 0) {
            oracle_leased(pincache_lease_region(lease));
            oracle_check_newer(pincache_lease_region(lease), pins);
            oracle_releasing(pincache_lease_region(lease));
            pincache_release(lease);
        }
    }
}

static void forget(const char *memory, size_t size)
{
    if (cache_config.monitor == PINCACHE_MONITOR_HOST)
        pincache_invalidate(cache, memory, size);
}

static void use_a_new_block(void)
{
    const uint64_t pins = oracle_pins();
    char *const block = malloc(BLOCK_SIZE);

    CHECK(block);
    use(block + BLOCK_SIZE - 64, 1, pins);
    forget(block, BLOCK_SIZE);
    free(block);
}

static char *map_at(char *addr, size_t size)
{
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (addr ? MAP_FIXED_NOREPLACE : 0);

    return mmap(addr, size, PROT_READ | PROT_WRITE, flags, -1, 0);
}

static void *unmap_page(void *page)
{
    forget(page, PAGE);
    CHECK(munmap(page, PAGE) == 0);
    return NULL;
}

/* Have another thread unmap @page, and return as soon as it has gone, when its event may still be unread. */
static pthread_t start_unmapping(char *page)
{
    const pthread_t thread = spawn(unmap_page, page);
    unsigned char resident;

    /* Somebody else may map the address again at once, so the wait has a limit. */
    for (int tries = 0; tries < 20 && mincore(page, PAGE, &resident) == 0; tries++)
        sched_yield();
    return thread;
}

/*
 * One region covers the end of a block or mapping, and the neighbouring page after it. That page is unmapped, and the
 * block or mapping grows over its address. A request across the old end then has old pages and a new one.
 */
static void grow_over_a_neighbour(bool by_mremap)
{
    const size_t old_part = 1 + draw(6 * PAGE), new_part = 1 + draw(PAGE - 64);
    uint64_t pins = oracle_pins();
    /* Shrinking leaves a hole for the neighbour. */
    char *memory = by_mremap ? mremap(map_at(NULL, BLOCK_SIZE + PAGE), BLOCK_SIZE + PAGE, BLOCK_SIZE, 0)
                             : realloc(malloc(BLOCK_SIZE + PAGE), BLOCK_SIZE);

    CHECK(memory && memory != MAP_FAILED);
    size_t size = by_mremap ? BLOCK_SIZE : malloc_usable_size(memory);
    const size_t start = size - old_part;
    if (map_at(memory + size, PAGE) != MAP_FAILED) {
        /* The first call makes the region. The second validates a page that the later request might test. */
        use(memory + start, old_part + new_part, pins);
        use(memory + start + old_part / 2, 1, pins);
        const pthread_t thread = start_unmapping(memory + size);

        pins = oracle_pins();
        forget(memory, size);
        char *const grown = by_mremap ? mremap(memory, size, size + PAGE, 0) : realloc(memory, size + new_part);
        CHECK(grown);
        if (!by_mremap || grown != MAP_FAILED) {
            memory = grown;
            size += new_part;
            use(memory + start, old_part + new_part, pins);
        }
        join(thread);
    }
    forget(memory, size);
    if (by_mremap)
        CHECK(munmap(memory, size) == 0);
    else
        free(memory);
}

void step_heap(void)
{
    /* A sanitizer's realloc never works in place. */
    if (!SANITIZED && one_in(2))
        grow_over_a_neighbour(one_in(4));
    else
        use_a_new_block();
    if (one_in(4))
        usleep((useconds_t)draw(2000));
}
