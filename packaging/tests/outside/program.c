/*
 * Usage: program HOOKS
 *
 * A user's program, which compiles as C and as C++. It uses everything that the library's constructors set up. HOOKS is
 * the value that it expects in pincache_stats.hooks.
 */
#include <errno.h>
#include <pincache/pincache.h>
#include <pincache/pool.h>
#include <pincache/tree.h>
#include <pincache/uring.h>
#include <pincache/verbs.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#if !PINCACHE_VERSION_AT_LEAST(0, 1, 0) || \
    PINCACHE_VERSION_AT_LEAST(PINCACHE_VERSION_MAJOR, PINCACHE_VERSION_MINOR, PINCACHE_VERSION_PATCH + 1)
#error "PINCACHE_VERSION_AT_LEAST is wrong"
#endif

#define CHECK(condition) check(condition, #condition)
#define SIZE ((size_t)1 << 16)

/* The library has functions of these names too, and must keep them to itself. */
int miss, log_line, tree_init;

static struct pincache *early;

static void check(bool holds, const char *condition)
{
    if (!holds) {
        fprintf(stderr, "not so: %s\n", condition);
        _exit(1);
    }
}

static int pin(void *context, struct pincache_region *region)
{
    region->handle = context;
    return 0;
}

static int unpin(void *context, const struct pincache_region *region)
{
    return region->handle == context ? 0 : -EINVAL;
}

static struct pincache *open_cache(void)
{
    static struct pincache_backend backend;
    static struct pincache_config config;
    struct pincache *cache = NULL;

    backend.struct_size = sizeof(backend);
    backend.pin = pin;
    backend.unpin = unpin;
    config.struct_size = sizeof(config);
    config.backend = &backend;
    CHECK(pincache_open(&config, &cache) == 0);
    return cache;
}

/* In a static link this shares one list with the library's constructors, which must still run first. */
__attribute__((constructor)) static void open_early(void)
{
    early = open_cache();
}

static struct pincache_stats stats_of(struct pincache *cache)
{
    struct pincache_stats stats;

    stats.struct_size = sizeof(stats);
    CHECK(pincache_get_stats(cache, &stats) == 0);
    return stats;
}

/* Returns whether it was a hit. */
static bool use(struct pincache *cache, const void *buffer, unsigned flags)
{
    const uint64_t pins = stats_of(cache).pins;
    struct pincache_lease *lease = NULL;

    CHECK(pincache_acquire(cache, buffer, SIZE, flags, &lease) == 0);
    pincache_release(lease);
    return stats_of(cache).pins == pins;
}

static void *map(void *addr)
{
    void *const pages = mmap(addr, SIZE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | (addr ? MAP_FIXED : 0), -1, 0);

    CHECK(pages != MAP_FAILED);
    return pages;
}

static void test_caching(struct pincache *cache)
{
    void *const buffer = map(NULL);
    const bool watched = stats_of(cache).monitor == PINCACHE_MONITOR_KERNEL;

    CHECK(!use(cache, buffer, 0));
    CHECK(use(cache, buffer, 0) == watched);
    CHECK(!use(cache, map(buffer), 0));
}

static void test_fork(struct pincache *cache)
{
    void *const buffer = map(NULL);
    int status = 1;

    CHECK(!use(cache, buffer, PINCACHE_STABLE));
    const pid_t child = fork();
    if (child == 0) {
        struct pincache_lease *lease;

        CHECK(pincache_acquire(cache, buffer, SIZE, PINCACHE_STABLE, &lease) == -ECHILD);
        cache = open_cache();
        test_caching(cache);
        _exit(pincache_close(cache));
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    CHECK(use(cache, buffer, PINCACHE_STABLE));
}

static void test_the_other_headers(struct pincache *cache)
{
    struct pincache_tree *tree;
    struct pincache_pool *pool;
    void *value;

    CHECK(pincache_tree_create(NULL, NULL, &tree) == 0 && pincache_tree_insert(tree, 10, 19, cache, 0) == 0);
    CHECK(pincache_tree_find(tree, 12, 3, &value) == 0 && value == cache);
    pincache_tree_destroy(tree);
    CHECK(pincache_pool_create(cache, NULL, &pool) == 0 && pincache_pool_alloc(pool, 100, 0, &value, NULL) == 0);
    pincache_pool_destroy(pool);
    CHECK(pincache_verbs_open(NULL, 0, NULL, &cache) == -EINVAL && pincache_uring_open(NULL, NULL, &cache) == -EINVAL);
}

int main(int argc, char **argv)
{
    const struct pincache_stats stats = stats_of(early);
    char version[32];

    CHECK(argc == 2);
    snprintf(version, sizeof(version), "%d.%d.%d", PINCACHE_VERSION_MAJOR, PINCACHE_VERSION_MINOR,
             PINCACHE_VERSION_PATCH);
    CHECK(strcmp(version, PINCACHE_VERSION_STRING) == 0 && strcmp(version, pincache_version()) == 0);
    if (stats.monitor == PINCACHE_MONITOR_KERNEL)
        CHECK(stats.hooks == strtoul(argv[1], NULL, 10));
    else
        puts("the kernel monitor does not work here");
    test_caching(early);
    test_fork(early);
    test_caching(early);
    test_the_other_headers(early);
    return pincache_close(early);
}
