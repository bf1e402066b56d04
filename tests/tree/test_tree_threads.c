/* The tree under several threads, and when values are retired. */
#include <pincache/tree.h>

#include "support/harness.h"

struct scene {
    struct pincache_tree *tree;
    struct stop stop;
    counter retired, inserted;
};

/* Values are blocks that hold their base, so a sanitizer sees one that is retired too early. */
static uintptr_t *insert_block(struct scene *scene, uintptr_t base)
{
    uintptr_t *const block = malloc(sizeof(*block));

    CHECK(block);
    *block = base;
    CHECK(pincache_tree_insert(scene->tree, base, base + 9, block, 0) == 0);
    tally(&scene->inserted);
    return block;
}

static void free_block(void *value, void *context)
{
    struct scene *const scene = context;

    *(volatile uintptr_t *)value = UINTPTR_MAX;
    free(value);
    tally(&scene->retired);
}

static void begin(struct scene *scene, void (*retire)(void *value, void *context))
{
    *scene = (struct scene){0};
    CHECK(pincache_tree_create(retire, scene, &scene->tree) == 0);
}

static void end(struct scene *scene)
{
    pincache_tree_destroy(scene->tree);
    CHECK(get(&scene->retired) == get(&scene->inserted));
}

static void *read_slowly(void *argument)
{
    struct scene *const scene = argument;
    void *value;

    pincache_read_lock();
    pincache_read_lock();
    CHECK(pincache_tree_find(scene->tree, 100, 1, &value) == 0);
    pincache_read_unlock();
    stop_here(&scene->stop);
    CHECK(*(uintptr_t *)value == 100);
    pincache_read_unlock();
    return NULL;
}

static void retire_waits_for_a_reader(void *unused)
{
    struct scene scene;

    (void)unused;
    begin(&scene, free_block);
    uintptr_t *const block = insert_block(&scene, 100);
    const pthread_t reader = spawn(read_slowly, &scene);
    WAIT_UNTIL(get(&scene.stop.arrived));
    CHECK(pincache_tree_delete(scene.tree, 100, 109, block) == 0);
    /* Far past the backlog's cap: a stalled reader may slow a writer, but never stops it. */
    for (uintptr_t i = 0; i < 10000; i++)
        insert_block(&scene, 1000 + i);
    give_it_time();
    CHECK(get(&scene.retired) == 0);
    set(&scene.stop.open, 1);
    WAIT_UNTIL(get(&scene.retired) == 1);
    join(reader);
    end(&scene);
}

TEST(test_retire_waits_for_a_reader_and_then_comes_unasked)
{
    retire_waits_for_a_reader(NULL);
}

TEST(test_grace_periods_hold_in_a_child_of_fork)
{
    in_child(retire_waits_for_a_reader, NULL);
}

static void use_inherited_tree(void *argument)
{
    struct scene *const scene = argument;

    CHECK(pincache_tree_delete(scene->tree, 200, 209, insert_block(scene, 200)) == 0);
    WAIT_UNTIL(get(&scene->retired) == 1);
    end(scene);
}

TEST(test_a_child_may_use_a_tree_that_a_lost_thread_was_reading)
{
    struct scene scene;

    begin(&scene, free_block);
    insert_block(&scene, 100);
    const pthread_t reader = spawn(read_slowly, &scene);
    WAIT_UNTIL(get(&scene.stop.arrived));
    in_child(use_inherited_tree, &scene);
    set(&scene.stop.open, 1);
    join(reader);
    end(&scene);
}

static void retire_slowly(void *value, void *context)
{
    stop_here(&((struct scene *)context)->stop);
    free_block(value, context);
}

static void *clean_and_count(void *argument)
{
    struct scene *const scene = argument;

    CHECK(pincache_tree_clean(scene->tree) == 0);
    CHECK(get(&scene->retired) == 1);
    return NULL;
}

TEST(test_clean_waits_for_a_retire_that_the_collector_began)
{
    struct scene scene;

    begin(&scene, retire_slowly);
    assert_int_equal(pincache_tree_delete(scene.tree, 0, 9, insert_block(&scene, 0)), 0);
    WAIT_UNTIL(get(&scene.stop.arrived));
    const pthread_t cleaner = spawn(clean_and_count, &scene);
    give_it_time();
    set(&scene.stop.open, 1);
    join(cleaner);
    end(&scene);
}

/* Retiring a value inserts the next, up to base 100. Even ones are deleted at once, and odd ones left for destroy. */
static void retire_and_edit(void *value, void *context)
{
    struct scene *const scene = context;
    const uintptr_t next = *(uintptr_t *)value + 1;

    CHECK(pincache_tree_clean(scene->tree) == -EDEADLK);
    if (next <= 100) {
        uintptr_t *const block = insert_block(scene, next);

        CHECK(next % 2 || pincache_tree_delete(scene->tree, next, next + 9, block) == 0);
    }
    free_block(value, context);
}

TEST(test_retire_may_edit_even_during_destroy)
{
    struct scene scene;

    begin(&scene, retire_and_edit);
    assert_int_equal(pincache_tree_delete(scene.tree, 0, 9, insert_block(&scene, 0)), 0);
    assert_int_equal(pincache_tree_clean(scene.tree), 0);
    end(&scene);
    assert_int_equal(get(&scene.retired), 101);
}

enum { FIXED = 500, WRITERS = 3 };

static int check_block(uintptr_t base, uintptr_t bound, void *value, void *context)
{
    CHECK(*(uintptr_t *)value == base && bound == base + 9);
    *(size_t *)context += base % 100 == 0;
    return 0;
}

static void read_on(struct crew *crew, size_t index)
{
    const struct scene *const scene = crew->shared;

    (void)index;
    while (!get(&crew->stopping)) {
        size_t fixed = 0;

        CHECK(pincache_tree_iterate(scene->tree, 0, SIZE_MAX, true, check_block, &fixed) == 0 && fixed == FIXED);
    }
}

static void write_on(struct crew *crew, size_t index)
{
    struct scene *const scene = crew->shared;
    struct random random = random_stream(index);
    uintptr_t *mine[FIXED] = {0};

    for (size_t round = 0; round < shrunk(30000); round++) {
        const size_t i = random_below(&random, FIXED);
        const uintptr_t base = 100 * i + 10 * (index + 1);

        CHECK(!mine[i] || pincache_tree_delete(scene->tree, base, base + 9, mine[i]) == 0);
        mine[i] = mine[i] ? NULL : insert_block(scene, base);
    }
}

TEST(test_readers_always_see_what_writers_leave_alone)
{
    struct crew readers, writers;
    struct scene scene;

    begin(&scene, free_block);
    for (uintptr_t i = 0; i < FIXED; i++)
        insert_block(&scene, 100 * i);
    crew_start(&readers, 2, read_on, &scene);
    crew_start(&writers, WRITERS, write_on, &scene);
    crew_join(&writers);
    crew_stop(&readers);
    assert_int_equal(pincache_tree_clean(scene.tree), 0);
    assert_int_equal(pincache_tree_size(scene.tree), get(&scene.inserted) - get(&scene.retired));
    assert_int_equal(pincache_tree_covered_bytes(scene.tree), 10 * pincache_tree_size(scene.tree));
    end(&scene);
}

static void count_retire(void *value, void *context)
{
    (void)value;
    tally(&((struct scene *)context)->retired);
}

static void fill_to_the_limit(struct crew *crew, size_t index)
{
    struct scene *const scene = crew->shared;

    for (uintptr_t i = 0; i < 5000; i++) {
        const uintptr_t base = 4 * i + index;
        const int error = pincache_tree_insert(scene->tree, base, base, NULL, 9999);

        CHECK(error == 0 || error == -EAGAIN);
        if (!error)
            tally(&scene->inserted);
    }
}

static void delete_everything(struct crew *crew, size_t index)
{
    const struct scene *const scene = crew->shared;

    (void)index;
    for (uintptr_t base = 0; base < 20000; base++) {
        const int error = pincache_tree_delete(scene->tree, base, base, NULL);

        CHECK(error == 0 || error == -ENOENT);
    }
}

TEST(test_racing_writers_meet_the_limit_exactly_and_retire_once)
{
    struct scene scene;
    struct crew crew;

    begin(&scene, count_retire);
    crew_start(&crew, 4, fill_to_the_limit, &scene);
    crew_join(&crew);
    assert_int_equal(get(&scene.inserted), 9999);
    assert_int_equal(pincache_tree_covered_bytes(scene.tree), 9999);
    crew_start(&crew, 4, delete_everything, &scene);
    crew_join(&crew);
    assert_int_equal(pincache_tree_size(scene.tree), 0);
    end(&scene);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_retire_waits_for_a_reader_and_then_comes_unasked),
        ENTRY(test_grace_periods_hold_in_a_child_of_fork),
        ENTRY(test_a_child_may_use_a_tree_that_a_lost_thread_was_reading),
        ENTRY(test_clean_waits_for_a_retire_that_the_collector_began),
        ENTRY(test_retire_may_edit_even_during_destroy),
        ENTRY(test_readers_always_see_what_writers_leave_alone),
        ENTRY(test_racing_writers_meet_the_limit_exactly_and_retire_once),
    };

    return RUN_TESTS(tests);
}
