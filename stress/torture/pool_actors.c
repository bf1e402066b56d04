/* Threads fill blocks of a small pool, and resize and free each other's. A block counts as a lease on its region. */
#include "actors.h"

#include <pincache/pool.h>

#include "taps.h"

enum { SHELVES = 8, SEGMENT_PAGES = 4, MAX_PAGES = 32 };

/* A block begins with this, and the rest of it is the low byte of the stamp. */
struct block {
    uint64_t stamp;
    size_t size;
    const struct pincache_region *region;
};

static struct pincache_pool *pool;
static _Atomic(struct block *) shelf[SHELVES];
static counter segment_bytes;

static void *segment_alloc(void *context, size_t *size) // NOLINT(readability-non-const-parameter)
{
    (void)context;
    REQUIRE(pincache_torture_locks_held() == 0, "P2: segment_alloc ran with a lock held");
    if (chaos_strikes(32))
        return NULL;
    REQUIRE(atomic_fetch_add_explicit(&segment_bytes, *size, memory_order_relaxed) + *size <= MAX_PAGES * PAGE,
            "P5: the pool is over its limit");

    void *const segment = mmap(NULL, *size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(segment != MAP_FAILED);
    return segment;
}

static void segment_free(void *context, void *addr, size_t size)
{
    (void)context;
    REQUIRE(pincache_torture_locks_held() == 0, "P2: segment_free ran with a lock held");
    CHECK(munmap(addr, size) == 0);
    atomic_fetch_sub_explicit(&segment_bytes, size, memory_order_relaxed);
}

static void check_contents(const struct block *block, size_t size)
{
    const unsigned char *const bytes = (const unsigned char *)block;

    for (size_t i = sizeof(*block); i < size && i < block->size; i += 15)
        REQUIRE(bytes[i] == (unsigned char)block->stamp, "a block of the pool lost its contents");
}

static void fill(struct block *block, size_t size, const struct pincache_region *region)
{
    const char *const base = region->addr;

    REQUIRE(base <= (char *)block && (char *)block + size <= base + region->length, "a block is outside its region");
    *block = (struct block){draw(SIZE_MAX), size, region};
    memset(block + 1, (unsigned char)block->stamp, size - sizeof(*block));
    oracle_leased(region);
    oracle_check_word(region, block, block->stamp);
}

/* @block may be NULL. Returns it as it is afterwards. */
static struct block *resize(struct block *block)
{
    const size_t size = sizeof(*block) + draw(one_in(16) ? (SEGMENT_PAGES + 2) * PAGE : PAGE);
    const struct pincache_region *region;
    void *addr = block;

    if (block)
        oracle_releasing(block->region);
    const int error = pincache_pool_realloc(pool, &addr, size, &region);
    if (error) {
        REQUIRE(error == -ENOMEM || error == -EAGAIN || error == INJECTED_ERROR, "the pool failed with no reason");
        if (block)
            oracle_leased(block->region);
        return block;
    }
    if (block)
        check_contents(addr, size);
    fill(addr, size, region);
    return addr;
}

static void discard(struct block *block)
{
    if (block) {
        check_contents(block, SIZE_MAX);
        oracle_releasing(block->region);
    }
    CHECK(pincache_pool_free(pool, block) == 0);
}

static struct block *swap(size_t place, struct block *block)
{
    /* Pairs with itself in the thread that takes the block out. */
    return atomic_exchange_explicit(&shelf[place], block, memory_order_acq_rel);
}

void step_pool(void)
{
    discard(swap(draw(SHELVES), resize(one_in(4) ? swap(draw(SHELVES), NULL) : NULL)));
    /* Seldom, as it waits for every unpin in the cache. */
    if (one_in(1024)) {
        const int result = pincache_pool_compact(pool);

        CHECK(result >= 0 || result == -EIO);
    }
    if (one_in(8))
        usleep(100);
}

void pool_actors_begin(void)
{
    const struct pincache_pool_config config = {
        .struct_size = sizeof(config),
        .segment_size = SEGMENT_PAGES * PAGE,
        .max_bytes = MAX_PAGES * PAGE,
        .segment_alloc = segment_alloc,
        .segment_free = segment_free,
    };

    CHECK(pincache_pool_create(cache, &config, &pool) == 0);
}

void pool_actors_end(void)
{
    for (size_t i = 0; i < SHELVES; i++)
        discard(swap(i, NULL));
    pincache_pool_destroy(pool);
    REQUIRE(get(&segment_bytes) == 0, "the pool kept a segment");
}
