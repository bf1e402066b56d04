/* The memory use of trees and caches, under many writers and after deletes; and the life of the collector's thread. */
#include <pincache/pincache.h>
#include <pincache/tree.h>

#include "support/harness.h"
#include "support/null_backend.h"

enum { WRITERS = 320, INTERVALS = 8192 };

static size_t resident(void)
{
    return status_of("RssAnon") << 10;
}

/* A sanitizer's own memory would drown ours, so under one the growth is printed but not checked. */
static void check_growth(size_t before, size_t now, size_t most)
{
    printf("grew by %.1f MiB\n", ((double)now - (double)before) / MIB);
    assert_true(SANITIZED || now < before + most);
}

static struct pincache_tree *filled_tree(size_t count)
{
    struct pincache_tree *tree;

    CHECK(pincache_tree_create(NULL, NULL, &tree) == 0);
    for (uintptr_t i = 0; i < count; i++)
        CHECK(pincache_tree_insert(tree, 16 * i, 16 * i + 7, NULL, 0) == 0);
    return tree;
}

static counter updates;

/* Slabs shrink only in a clean or a flush, so the resident size at the end of the run is its peak. */
static void check_many_writers(void (*write_on)(struct crew *crew, size_t index), void *shared)
{
    const size_t before = resident();
    struct crew crew;

    set(&updates, 0);
    crew_start(&crew, SANITIZED ? WRITERS / 8 : WRITERS, write_on, shared);
    WAIT_UNTIL(get(&updates) > shrunk(SANITIZED ? 10000 : 100000));
    const size_t peak = resident();
    crew_stop(&crew);
    check_growth(before, peak, 64 * MIB);
}

static void update_tree(struct crew *crew, size_t index)
{
    struct random random = random_stream(index);

    WAIT_UNTIL(get(&crew->started) == crew->count);
    for (; !get(&crew->stopping); tally(&updates)) {
        const uintptr_t base = 16 * random_below(&random, INTERVALS) + 8;

        CHECK(pincache_tree_insert(crew->shared, base, base, (void *)index, 0) == 0);
        CHECK(pincache_tree_delete(crew->shared, base, base, (void *)index) == 0);
    }
}

TEST(test_hundreds_of_writers_keep_a_tree_small)
{
    struct pincache_tree *const tree = filled_tree(INTERVALS);

    check_many_writers(update_tree, tree);
    pincache_tree_destroy(tree);
}

static void touch(struct pincache *cache, size_t page)
{
    struct pincache_lease *lease;

    CHECK(pincache_acquire(cache, lone_page(page), 1, 0, &lease) == 0);
    pincache_release(lease);
}

static struct pincache *filled_cache(size_t count)
{
    const struct pincache_backend backend = {
        .struct_size = sizeof(backend), .pin = pin_nothing, .unpin = unpin_nothing};
    const struct pincache_config config = {
        .struct_size = sizeof(config), .backend = &backend, .monitor = PINCACHE_MONITOR_HOST, .max_regions = 1 << 20};
    struct pincache *cache;

    CHECK(pincache_open(&config, &cache) == 0);
    for (size_t i = 0; i < count; i++)
        touch(cache, i);
    return cache;
}

static void update_cache(struct crew *crew, size_t index)
{
    struct random random = random_stream(index);

    WAIT_UNTIL(get(&crew->started) == crew->count);
    for (; !get(&crew->stopping); tally(&updates)) {
        const size_t page = random_below(&random, INTERVALS);

        pincache_invalidate(crew->shared, lone_page(page), 1);
        touch(crew->shared, page);
    }
}

TEST(test_hundreds_of_writers_keep_a_cache_small)
{
    struct pincache *const cache = filled_cache(INTERVALS);

    check_many_writers(update_cache, cache);
    assert_int_equal(pincache_close(cache), 0);
}

static int delete_unless_rare(uintptr_t base, uintptr_t bound, void *value, void *tree)
{
    return base / 16 % 1000 ? pincache_tree_delete(tree, base, bound, value) : 0;
}

TEST(test_clean_gives_back_what_a_visitor_deleted)
{
    const size_t before = resident(), count = shrunk(SANITIZED ? 10000 : 50000);
    struct pincache_tree *const tree = filled_tree(count);

    /* Nothing is reused inside the visitor's read section. */
    assert_int_equal(pincache_tree_iterate(tree, 0, SIZE_MAX, true, delete_unless_rare, tree), 0);
    assert_true(resident() > before + count * 1000);
    assert_int_equal(pincache_tree_clean(tree), 0);
    check_growth(before, resident(), 3 * MIB + 200 * PAGE);
    assert_int_equal(pincache_tree_covered_bytes(tree), 8 * ((count + 999) / 1000));
    pincache_tree_destroy(tree);
}

TEST(test_flush_gives_back_a_caches_nodes_and_records)
{
    const size_t before = resident(), count = shrunk(SANITIZED ? 10000 : 150000);
    struct pincache *const cache = filled_cache(count);
    const size_t full = resident();

    assert_int_equal(pincache_flush(cache), 0);
    /* A flush does not wait long for the collector, which a busy machine may keep from running. */
    for (int i = 0; i < 20 && !SANITIZED && resident() > before + (full - before) / 3; i++)
        assert_int_equal(pincache_flush(cache), 0);
    check_growth(before, resident(), (full - before) / 3);
    assert_int_equal(pincache_close(cache), 0);
}

static ssize_t write_slowly(void *stop, const char *text, size_t length)
{
    (void)text;
    stop_here(stop);
    return (ssize_t)length;
}

static struct stop output;

static void *dump(void *tree)
{
    FILE *const out = fopencookie(&output, "w", (cookie_io_functions_t){.write = write_slowly});

    CHECK(out && pincache_tree_dump_range(tree, 0, SIZE_MAX, NULL, out) == 0 && fclose(out) == 0);
    return NULL;
}

TEST(test_a_blocked_dump_holds_up_no_grace_period)
{
    struct pincache_tree *const tree = filled_tree(INTERVALS);
    const pthread_t thread = spawn(dump, tree);

    WAIT_UNTIL(get(&output.arrived));
    assert_int_equal(pincache_tree_clean(tree), 0);
    set(&output.open, 1);
    join(thread);
    pincache_tree_destroy(tree);
}

static void retire_with_a_tree(void *value, void *retired)
{
    (void)value;
    pincache_tree_destroy(filled_tree(100));
    bump(retired);
}

/* Make a tree, have the collector run a callback that makes and destroys another, and destroy the first. */
static void use_the_collector(void)
{
    struct pincache_tree *tree;
    counter retired = 0;

    CHECK(pincache_tree_create(retire_with_a_tree, &retired, &tree) == 0);
    CHECK(pincache_tree_insert(tree, 0, 0, NULL, 0) == 0 && pincache_tree_delete(tree, 0, 0, NULL) == 0);
    WAIT_UNTIL(get(&retired));
    pincache_tree_destroy(tree);
}

static void come_and_go(struct crew *crew, size_t index)
{
    (void)crew;
    for (size_t i = 0; i < 40; i++) {
        if (i % 10 == index)
            use_the_collector();
        pincache_tree_destroy(filled_tree(20));
    }
}

TEST(test_the_collector_ends_with_the_last_tree_and_starts_again)
{
    /* TSan starts a thread of its own along with the first of ours. */
    use_the_collector();
    const size_t threads = status_of("Threads");
    struct pincache_tree *const first = filled_tree(1), *const second = filled_tree(1);

    assert_int_equal(status_of("Threads"), threads + 1);
    pincache_tree_destroy(first);
    assert_int_equal(status_of("Threads"), threads + 1);
    pincache_tree_destroy(second);
    assert_int_equal(status_of("Threads"), threads);
    use_the_collector();
    assert_int_equal(status_of("Threads"), threads);

    struct crew crew;
    crew_start(&crew, 3, come_and_go, NULL);
    crew_join(&crew);
    WAIT_UNTIL(status_of("Threads") == threads);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_the_collector_ends_with_the_last_tree_and_starts_again),
        ENTRY(test_hundreds_of_writers_keep_a_tree_small),
        ENTRY(test_hundreds_of_writers_keep_a_cache_small),
        ENTRY(test_clean_gives_back_what_a_visitor_deleted),
        ENTRY(test_flush_gives_back_a_caches_nodes_and_records),
        ENTRY(test_a_blocked_dump_holds_up_no_grace_period),
    };
    pthread_attr_t small;

    /* Hundreds of the usual stacks are gigabytes of address space. */
    CHECK(pthread_attr_init(&small) == 0 && pthread_attr_setstacksize(&small, SANITIZED ? 8 * MIB : MIB / 4) == 0);
    CHECK(pthread_setattr_default_np(&small) == 0 && pthread_attr_destroy(&small) == 0);
    return RUN_TESTS(tests);
}
