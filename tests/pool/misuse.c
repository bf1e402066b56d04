/*
 * Usage: misuse CASE. Use a pool rightly, or make one mistake, for checkers.sh to run under ASan and valgrind.
 *
 * It prints "mistake" just before the mistake, so that a report of anything earlier can be told apart.
 */
#include <pincache/pool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../support/null_backend.h"

#define MUST(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d failed\n", __LINE__), exit(2)))

static struct pincache *cache;
static struct pincache_pool *pool;

/* Allocate or resize, and use every byte. */
static char *resized(void *block, size_t size)
{
    MUST(pincache_pool_realloc(pool, &block, size, NULL) == 0);
    return memset(block, 1, size);
}

static void touch(volatile char *byte)
{
    fputs("mistake\n", stderr);
    *byte = 1;
}

static void overrun(size_t size)
{
    char *const block = resized(NULL, size);

    resized(NULL, size);
    touch(block + size);
}

static void overrun_by_one(void)
{
    overrun(101);
}

static void overrun_into_a_neighbour(void)
{
    overrun(4096);
}

static void overrun_in_a_hole(void)
{
    char *const hole = resized(NULL, 64);

    resized(NULL, 64);
    MUST(pincache_pool_free(pool, hole) == 0);
    overrun(128);
}

static void overrun_after_shrinking(void)
{
    touch(resized(resized(NULL, 1000), 10) + 500);
}

static void use_after_free(void)
{
    char *const block = resized(NULL, 100);

    MUST(pincache_pool_free(pool, block) == 0);
    touch(block);
}

static void use_after_moving(void)
{
    char *const block = resized(NULL, 100);

    resized(NULL, 100);
    MUST(resized(block, 1000) != block);
    touch(block);
}

static void *lend(void *context, size_t *size)
{
    *size = 16 * (size_t)sysconf(_SC_PAGESIZE);
    return context;
}

static void take_back(void *context, void *addr, size_t size)
{
    (void)context, (void)addr, (void)size;
}

static void use_segment(void *segment, size_t size)
{
    const struct pincache_pool_config config = {sizeof(config),     .segment_size = size,  .max_bytes = size,
                                                .context = segment, .segment_alloc = lend, .segment_free = take_back};

    pincache_pool_destroy(pool);
    MUST(pincache_pool_create(cache, &config, &pool) == 0);
}

static void no_mistake(void)
{
    const size_t size = 16 * (size_t)sysconf(_SC_PAGESIZE);
    char *const segment = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    void *blocks[7] = {0}, *fresh;

    for (size_t i = 0; i < 500; i++)
        blocks[i % 7] = resized(blocks[i % 7], 1 + i * i * 31 % 5000);
    /* A new block counts as initialised, since a device may have filled it. */
    MUST(pincache_pool_alloc(pool, 1, 0, &fresh, NULL) == 0 && *(char *)fresh < 2);

    /* A block may fill its segment with no redzone. A failed realloc leaves it accessible, and so does destroy. */
    use_segment(segment, size);
    fresh = resized(NULL, size);
    MUST(pincache_pool_realloc(pool, &fresh, size + 1, NULL) < 0);
    resized(memset(fresh, 1, size), 10);

    /* A device's addresses need not be mapped at all. This one lies where ASan has no shadow for it on x86-64. */
    use_segment((void *)((uintptr_t)1 << 40), size);
    memset(segment, 1, size);
    MUST(pincache_pool_alloc(pool, 16, 0, &blocks[0], NULL) == 0 &&
         pincache_pool_alloc(pool, 16, 0, &fresh, NULL) == 0);
    MUST(fresh == (char *)blocks[0] + 16 && pincache_pool_free(pool, fresh) == 0);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {
        {"no_mistake", no_mistake},
        {"overrun_by_one", overrun_by_one},
        {"overrun_into_a_neighbour", overrun_into_a_neighbour},
        {"overrun_in_a_hole", overrun_in_a_hole},
        {"overrun_after_shrinking", overrun_after_shrinking},
        {"use_after_free", use_after_free},
        {"use_after_moving", use_after_moving},
    };
    const struct pincache_backend backend = {sizeof(backend), .pin = pin_nothing, .unpin = unpin_nothing};
    const struct pincache_config config = {sizeof(config), .backend = &backend, .monitor = PINCACHE_MONITOR_HOST};

    MUST(argc == 2 && pincache_open(&config, &cache) == 0 && pincache_pool_create(cache, NULL, &pool) == 0);
    for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
        if (strcmp(argv[1], cases[i].name) == 0) {
            cases[i].run();
            pincache_pool_destroy(pool);
            return pincache_close(cache) ? 2 : 0;
        }
    }
    return 2;
}
