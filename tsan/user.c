/*
 * Usage: user SCENARIO [racy]
 *
 * A user's program under ThreadSanitizer, on the public headers alone. Each scenario is correct only through an
 * ordering that the library promises. With "racy" it has one race of its own, which the library's orderings must not
 * hide.
 *
 * Two threads take turns through a relaxed atomic, which fixes the schedule and which TSan does not count as ordering.
 * A scenario's function runs on both, with `first` set on the main thread. Turn 1 starts the scenario and turn 4 ends
 * it, so the scenario itself has turns 2 and 3.
 */
#include <errno.h>
#include <pincache/pincache.h>
#include <pincache/pool.h>
#include <pincache/tree.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MAX_REGIONS = 32 };

static bool racy;
static atomic_uint turn;        /* a bit for each turn that has been given */
static atomic_bool unpins_wait; /* for turn 2 */
static struct pincache *cache;
static struct pincache_pool *pool;
static struct pincache_tree *tree;
static long *buffer;
static volatile long users_own_variable;

static void expect(bool condition)
{
    if (!condition)
        abort();
}

static bool has_turn(unsigned number)
{
    return atomic_load_explicit(&turn, memory_order_relaxed) & 1U << number;
}

static void await_turn(unsigned number)
{
    while (!has_turn(number))
        usleep(100);
}

static void give_turn(unsigned number)
{
    atomic_fetch_or_explicit(&turn, 1U << number, memory_order_relaxed);
}

static long *new_number(void)
{
    long *const number = malloc(sizeof(*number));

    expect(number);
    *number = 42;
    return number;
}

static int pin(void *context, struct pincache_region *region)
{
    (void)context;
    region->handle = new_number();
    return 0;
}

static int unpin(void *context, const struct pincache_region *region)
{
    (void)context;
    if (atomic_load_explicit(&unpins_wait, memory_order_relaxed))
        await_turn(2);
    free(region->handle);
    return 0;
}

static void retire(void *value, void *context)
{
    (void)context;
    free(value);
}

static struct pincache_lease *acquire(void)
{
    struct pincache_lease *lease;

    expect(pincache_acquire(cache, buffer, sizeof(*buffer), 0, &lease) == 0);
    return lease;
}

static const long *handle_of(const struct pincache_lease *lease)
{
    return pincache_lease_region(lease)->handle;
}

/* What pin wrote may be read under any lease, and unpin may free it. The race is a read after the release. */
static void handle(bool first)
{
    if (first) {
        pincache_release(acquire());
        give_turn(2);
        await_turn(3);
        pincache_invalidate(cache, buffer, sizeof(*buffer));
        expect(pincache_flush(cache) == 0);
        return;
    }
    await_turn(2);
    struct pincache_lease *const lease = acquire();
    const volatile long *const number = handle_of(lease);

    expect(racy || *number == 42);
    pincache_release(lease);
    expect(!racy || *number == 42);
    give_turn(3);
}

/* A lease is not a lock. The race is between two threads that each write under a lease on the same region. */
static void hits(bool first)
{
    if (first)
        pincache_release(acquire());
    else
        await_turn(2);
    struct pincache_lease *const lease = acquire();

    if (first || racy)
        users_own_variable++;
    pincache_release(lease);
    give_turn(2);
}

/* A value that was inserted may be read after a find, and retire may free it. The race is a read after the unlock. */
static void value(bool first)
{
    void *found;

    if (first) {
        found = new_number();
        expect(pincache_tree_insert(tree, 1, 1, found, 0) == 0);
        give_turn(2);
        await_turn(3);
        expect(pincache_tree_delete(tree, 1, 1, found) == 0 && pincache_tree_clean(tree) == 0);
        return;
    }
    await_turn(2);
    pincache_read_lock();
    expect(pincache_tree_find(tree, 1, 1, &found) == 0);
    expect(racy || *(volatile long *)found == 42);
    pincache_read_unlock();
    expect(!racy || *(volatile long *)found == 42);
    give_turn(3);
}

/* A read section is not a lock. The race is between two threads that each write inside one. */
static void sections(bool first)
{
    if (!first)
        await_turn(2);
    pincache_read_lock();
    if (first || racy)
        users_own_variable++;
    expect(pincache_tree_size(tree) == 0);
    pincache_read_unlock();
    give_turn(2);
}

/* A block that one thread has freed may be written by the next that allocates it. The race is a write after free. */
static void block(bool first)
{
    void *addr;

    if (!first)
        await_turn(2);
    expect(pincache_pool_alloc(pool, sizeof(long), 0, &addr, NULL) == 0);
    *(volatile long *)addr = first;
    expect(pincache_pool_free(pool, addr) == 0);
    if (first && racy)
        *(volatile long *)addr = 2;
    give_turn(2);
}

/* What was written before an invalidation may be read by the unpin that it causes. The race is a later write. */
static void killed(bool first)
{
    if (!first) {
        await_turn(2);
        expect(pincache_flush(cache) == 0);
        return;
    }
    struct pincache_lease *const lease = acquire();
    volatile long *const number = pincache_lease_region(lease)->handle;

    pincache_release(lease);
    *number = 42;
    atomic_store_explicit(&unpins_wait, true, memory_order_relaxed);
    pincache_invalidate(cache, buffer, sizeof(*buffer));
    if (racy)
        *number = 42;
    give_turn(2);
}

static void count_retire(void *value, void *count)
{
    (void)value;
    ++*(volatile long *)count;
    give_turn(2);
}

/* What retire wrote on the collector's thread may be read after a clean. The race is a read before the clean. */
static void cleaned(bool first)
{
    struct pincache_tree *counting;

    if (!first)
        return;
    expect(pincache_tree_create(count_retire, (void *)&users_own_variable, &counting) == 0);
    expect(pincache_tree_insert(counting, 1, 1, NULL, 0) == 0 && pincache_tree_delete(counting, 1, 1, NULL) == 0);
    await_turn(2);
    expect(!racy || users_own_variable == 1);
    expect(pincache_tree_clean(counting) == 0 && users_own_variable == 1);
    pincache_tree_destroy(counting);
}

static void finish_request(void *context, int error, struct pincache_lease *lease)
{
    expect(error == 0 && *handle_of(lease) == 42 && *(volatile long *)context == 42);
    pincache_release(lease);
    give_turn(3);
}

/* What was written before an asynchronous request may be read by its callback. The race is a later write. */
static void request(bool first)
{
    struct pincache_lease *lease;

    if (first) {
        users_own_variable = 42;
        expect(pincache_acquire_async(cache, buffer, 1, 0, finish_request, (void *)&users_own_variable, &lease) ==
               -EINPROGRESS);
        if (racy)
            users_own_variable = 42;
        give_turn(2);
        return;
    }
    await_turn(2);
    for (; !has_turn(3); usleep(100))
        expect(pincache_progress(cache, 1) >= 0);
}

enum { ROUNDS = 1500, PAGES = 4 * MAX_REGIONS, PAGE = 64 << 10 };

static char *array; /* of PAGES pages, which both threads send from */

/* Send from the shared array, at lengths that merge, and now and then from memory that is then unmapped. */
static void churn_cache(unsigned number)
{
    char *const mapped =
        number % 32 ? NULL : mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const char *const addr = mapped ? mapped : array + (size_t)(number / 32 % (PAGES - 1)) * PAGE;
    struct pincache_stats stats = {.struct_size = sizeof(stats)};
    struct pincache_lease *lease;

    expect(mapped != MAP_FAILED);
    expect(pincache_acquire(cache, addr, 1 + number % PAGE, number % 13 ? 0 : PINCACHE_UNCACHED, &lease) == 0);
    struct pincache_lease *const again = number % 3 ? NULL : pincache_retain(lease);
    expect(*handle_of(lease) == 42 && (const char *)pincache_lease_region(lease)->addr <= addr);
    pincache_release(lease);
    expect(!again || *handle_of(again) == 42);
    if (again && number % 5 == 0)
        pincache_revoke(again);
    else
        pincache_release(again);
    if (mapped || number % 7 == 0)
        pincache_invalidate(cache, addr, PAGE);
    expect(!mapped || munmap(mapped, PAGE) == 0);
    expect(number % 200 || (pincache_flush(cache) == 0 && pincache_get_stats(cache, &stats) == 0));
}

/* Either thread may find, and delete, what the other inserted. */
static void churn_tree(unsigned number)
{
    const uintptr_t base = number % 100;
    void *found = NULL;

    pincache_read_lock();
    if (pincache_tree_find(tree, base, 1, &found) == 0) {
        expect(*(volatile long *)found == 42);
        pincache_tree_delete(tree, base, base, found);
    }
    pincache_read_unlock();
    expect(found || pincache_tree_insert(tree, base, base, new_number(), 0) == 0);
    expect(number % 300 || pincache_tree_clean(tree) == 0);
}

static void churn_pool(unsigned number)
{
    const size_t size = 1 + number % 5000;
    void *addr;

    expect(pincache_pool_alloc(pool, size, 0, &addr, NULL) == 0);
    memset(addr, 1, size);
    expect(pincache_pool_free(pool, addr) == 0);
}

/* The threads take no turns, so the library reuses its memory across them. The race is the first access of each. */
static void churn(bool first)
{
    unsigned seed = 1 + first;

    if (racy)
        users_own_variable++;
    give_turn(first ? 2 : 3);
    await_turn(first ? 3 : 2);
    for (unsigned i = 0; i < ROUNDS; i++) {
        churn_cache((unsigned)rand_r(&seed));
        churn_tree((unsigned)rand_r(&seed));
        churn_pool((unsigned)rand_r(&seed));
        if (i % 50 == 0)
            usleep(100);
    }
}

static const struct scenario {
    const char *name;
    void (*play)(bool first);
} scenarios[] = {{"handle", handle}, {"hits", hits},     {"value", value},     {"sections", sections},
                 {"block", block},   {"killed", killed}, {"cleaned", cleaned}, {"request", request},
                 {"churn", churn},   {NULL, NULL}};

/* A thread's first call takes a lock. Inside a scenario, that would order the two threads and hide the race. */
static void make_first_call(void)
{
    struct pincache_lease *lease;

    expect(pincache_lookup(cache, &turn, 1, 0, &lease) != 0);
}

static void *second_thread(void *argument)
{
    const struct scenario *const scenario = argument;

    make_first_call();
    give_turn(1);
    scenario->play(false);
    /* A thread's exit takes that lock too, so wait until the scenario is over. */
    await_turn(4);
    return NULL;
}

int main(int argc, char **argv)
{
    const struct pincache_backend backend = {.struct_size = sizeof(backend), .pin = pin, .unpin = unpin};
    struct pincache_config config = {.struct_size = sizeof(config), .backend = &backend, .max_regions = MAX_REGIONS};
    const struct scenario *scenario = scenarios;
    pthread_t thread;

    while (argc > 1 && scenario->name && strcmp(scenario->name, argv[1]) != 0)
        scenario++;
    racy = argc == 3 && strcmp(argv[2], "racy") == 0;
    if (argc != 2 + racy || !scenario->name) {
        fputs("usage: user handle|hits|value|sections|block|killed|cleaned|request|churn [racy]\n", stderr);
        return 2;
    }
    /* Only AUTO lets the environment choose the monitor. */
    config.monitor = getenv("PINCACHE_MONITOR") ? PINCACHE_MONITOR_AUTO : PINCACHE_MONITOR_KERNEL;
    if (pincache_open(&config, &cache)) {
        expect(config.monitor == PINCACHE_MONITOR_KERNEL);
        config.monitor = PINCACHE_MONITOR_HOST;
        expect(pincache_open(&config, &cache) == 0);
    }
    expect(pincache_tree_create(retire, NULL, &tree) == 0 && pincache_pool_create(cache, NULL, &pool) == 0);
    buffer = new_number();
    array = mmap(NULL, (size_t)PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    expect(array != MAP_FAILED);
    make_first_call();
    expect(pthread_create(&thread, NULL, second_thread, (void *)scenario) == 0);
    await_turn(1);
    scenario->play(true);
    give_turn(4);
    expect(pthread_join(thread, NULL) == 0);
    /* Exit with everything open: LeakSanitizer must not report what the cache and the tree point to. */
    if (scenario->play == churn)
        return 0;
    pincache_pool_destroy(pool);
    expect(pincache_close(cache) == 0);
    pincache_tree_destroy(tree);
    free(buffer);
    return 0;
}
