/*
 * Threads reuse each other's addresses through malloc, realloc and free, whose system calls no wrapper sees, and
 * through mremap.
 */
#include <malloc.h>
#include <sched.h>

#include "actors.h"

/* More than glibc ever takes from a heap, so every block is a new mapping. */
#define BLOCK_SIZE (33 * MIB)

static struct pincache *cache;
static bool host_invalidates;

/* A block that any of these threads may free. */
static _Atomic(char *) abandoned;

void heap_actor_begin(struct pincache *opened, enum pincache_monitor monitor)
{
    cache = opened;
    host_invalidates = monitor == PINCACHE_MONITOR_HOST;
}

/* A miss, and then hits, which validate the page. Some of the range was allocated after the oracle had counted @pins.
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
    if (host_invalidates)
        pincache_invalidate(cache, memory, size);
}

static void free_block(char *block)
{
    if (block)
        forget(block, malloc_usable_size(block));
    free(block);
}

static void free_abandoned(void)
{
    /* Pairs with the exchange in abandon(). */
    free_block(atomic_exchange_explicit(&abandoned, NULL, memory_order_acquire));
}

/* Have another thread free @block, and return as soon as its first page has gone, when its event may still be unread.
 */
static void abandon(void *block)
{
    void *const page = (void *)((uintptr_t)block & -PAGE);
    unsigned char resident;

    /* Pairs with this exchange on other threads, and with free_abandoned(). */
    free_block(atomic_exchange_explicit(&abandoned, block, memory_order_acq_rel));
    for (int tries = 0; tries < 200 && mincore(page, PAGE, &resident) == 0; tries++)
        sched_yield();
    free_abandoned();
}

static void use_a_new_block(void)
{
    const uint64_t pins = oracle_pins();
    char *const block = malloc(BLOCK_SIZE);

    CHECK(block);
    use(block + BLOCK_SIZE - 64, 1, pins);
    free_block(block);
}

/*
 * The kernel puts the second of two mappings just below the first, so the regions at their seam merge. The upper one
 * goes, and the lower grows over it. A request across the seam then has both old pages and new ones.
 */
static void grow_over_a_neighbour(bool by_mremap)
{
    uint64_t pins = oracle_pins();
    char *const upper = malloc(BLOCK_SIZE);
    char *lower = by_mremap ? mmap(NULL, BLOCK_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                            : malloc(BLOCK_SIZE);

    CHECK(upper && lower && lower != MAP_FAILED);
    const size_t size = by_mremap ? BLOCK_SIZE : malloc_usable_size(lower);
    const size_t old_part = 1 + draw(4 * PAGE), new_part = 1 + draw(PAGE);
    use(upper, 1, pins);
    use(lower + size - old_part, old_part, pins);
    use(lower + size - (old_part + 1) / 2, 1, pins);
    abandon(upper);

    pins = oracle_pins();
    forget(lower, size);
    if (by_mremap) {
        const bool grew = mremap(lower, size, size + PAGE, 0) == lower;

        if (grew)
            use(lower + size - old_part, old_part + new_part, pins);
        forget(lower, size + grew * PAGE);
        CHECK(munmap(lower, size + grew * PAGE) == 0);
    } else {
        lower = realloc(lower, size + new_part);
        CHECK(lower);
        use(lower + size - old_part, old_part + new_part, pins);
        free_block(lower);
    }
}

void step_heap(void)
{
    free_abandoned();
    /* A sanitizer's blocks never adjoin, and its realloc copies. */
    if (!SANITIZED && one_in(2))
        grow_over_a_neighbour(one_in(4));
    else
        use_a_new_block();
    if (one_in(4))
        usleep((useconds_t)draw(2000));
}
