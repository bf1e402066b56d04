/* <pincache/tree.h> on one thread: results, edges and errors. */
#include <pincache/tree.h>

#include "support/harness.h"

#define VALUE(number) ((void *)(uintptr_t)(number))

static struct pincache_tree *new_tree(void)
{
    struct pincache_tree *tree;

    assert_int_equal(pincache_tree_create(NULL, NULL, &tree), 0);
    return tree;
}

static void add(struct pincache_tree *tree, uintptr_t base, uintptr_t bound, uintptr_t value)
{
    assert_int_equal(pincache_tree_insert(tree, base, bound, VALUE(value), 0), 0);
}

static int stop_at_two(uintptr_t base, uintptr_t bound, void *value, void *context)
{
    (void)base, (void)bound;
    ++*(int *)context;
    return value == VALUE(2) ? 42 : 0;
}

TEST(test_bad_arguments_are_refused_and_outputs_kept)
{
    struct pincache_tree *const tree = new_tree();
    void *value = VALUE(7);

    assert_int_equal(pincache_tree_create(NULL, NULL, NULL), -EINVAL);
    assert_int_equal(pincache_tree_insert(NULL, 1, 2, NULL, 0), -EINVAL);
    assert_int_equal(pincache_tree_insert(tree, 2, 1, NULL, 0), -EINVAL);
    assert_int_equal(pincache_tree_delete(NULL, 1, 2, NULL), -EINVAL);
    assert_int_equal(pincache_tree_delete(tree, 2, 1, NULL), -EINVAL);
    assert_int_equal(pincache_tree_delete(tree, 1, 2, NULL), -ENOENT);
    assert_int_equal(pincache_tree_find(NULL, 1, 1, &value), -EINVAL);
    assert_int_equal(pincache_tree_find(tree, 1, 0, &value), -EINVAL);
    assert_int_equal(pincache_tree_find(tree, UINTPTR_MAX, 2, &value), -EINVAL);
    assert_int_equal(pincache_tree_find(tree, 1, 1, NULL), -EINVAL);
    assert_int_equal(pincache_tree_find(tree, 1, 1, &value), -ENOENT);
    assert_int_equal(pincache_tree_find_all(tree, 1, 1, NULL, 1), -EINVAL);
    assert_int_equal(pincache_tree_find_all(tree, 1, 1, &value, -1), -EINVAL);
    assert_int_equal(pincache_tree_iterate(tree, 1, 1, true, NULL, NULL), -EINVAL);
    assert_int_equal(pincache_tree_dump_range(tree, 1, 1, NULL, NULL), -EINVAL);
    assert_int_equal(pincache_tree_clean(NULL), -EINVAL);
    assert_int_equal(pincache_tree_size(NULL) + pincache_tree_covered_bytes(NULL), 0);
    assert_ptr_equal(value, VALUE(7));
    pincache_read_unlock();
    assert_int_equal(pincache_tree_clean(tree), 0);
    pincache_tree_destroy(NULL);
    pincache_tree_destroy(tree);
}

TEST(test_order_is_base_up_bound_down_value_up)
{
    struct pincache_tree *const tree = new_tree();
    void *const expected[] = {VALUE(9), VALUE(5), VALUE(1), VALUE(2), VALUE(0)};
    void *found[8];

    add(tree, 20, 21, 0);
    add(tree, 10, 19, 2);
    add(tree, 10, 19, 1);
    add(tree, 10, 30, 5);
    add(tree, 5, 10, 9);
    assert_int_equal(pincache_tree_insert(tree, 10, 19, VALUE(2), 0), -EEXIST);
    assert_int_equal(pincache_tree_find_all(tree, 0, 100, found, 8), 5);
    assert_memory_equal(found, expected, sizeof(expected));
    assert_int_equal(pincache_tree_find_all(tree, 0, 100, found, 2), 2);
    assert_int_equal(pincache_tree_find_all(tree, 0, 100, found, 0), 0);
    pincache_tree_destroy(tree);
}

TEST(test_touching_is_not_overlapping_and_neighbours_do_not_cover)
{
    struct pincache_tree *const tree = new_tree();
    void *found[2];

    add(tree, 10, 19, 1);
    add(tree, 20, 29, 2);
    assert_int_equal(pincache_tree_find_all(tree, 0, 10, found, 2), 0);
    assert_int_equal(pincache_tree_find_all(tree, 30, 10, found, 2), 0);
    assert_int_equal(pincache_tree_find_all(tree, 19, 2, found, 2), 2);
    assert_int_equal(pincache_tree_find(tree, 19, 2, found), -ENOENT);
    pincache_tree_destroy(tree);
}

TEST(test_the_whole_address_space_saturates)
{
    struct pincache_tree *const tree = new_tree();
    void *value = VALUE(1);

    add(tree, 0, UINTPTR_MAX / 2, 0);
    add(tree, UINTPTR_MAX / 2 + 1, UINTPTR_MAX, 0);
    assert_true(pincache_tree_covered_bytes(tree) == SIZE_MAX);
    assert_int_equal(pincache_tree_find(tree, UINTPTR_MAX, 1, &value), 0);
    assert_null(value);
    assert_int_equal(pincache_tree_insert(tree, 0, UINTPTR_MAX, NULL, 100), -ENOMEM);
    assert_int_equal(pincache_tree_insert(tree, 0, 0, NULL, 100), -EAGAIN);
    assert_int_equal(pincache_tree_delete(tree, 0, UINTPTR_MAX / 2, NULL), 0);
    assert_true(pincache_tree_covered_bytes(tree) == SIZE_MAX / 2 + 1);
    pincache_tree_destroy(tree);
}

TEST(test_the_limit_counts_distinct_bytes)
{
    struct pincache_tree *const tree = new_tree();

    assert_int_equal(pincache_tree_insert(tree, 0, 59, NULL, 100), 0);
    assert_int_equal(pincache_tree_insert(tree, 40, 99, NULL, 100), 0);
    assert_int_equal(pincache_tree_insert(tree, 0, 99, NULL, 100), 0);
    assert_int_equal(pincache_tree_insert(tree, 100, 100, NULL, 100), -EAGAIN);
    assert_int_equal(pincache_tree_insert(tree, 0, 100, NULL, 100), -ENOMEM);
    assert_int_equal(pincache_tree_size(tree), 3);
    assert_int_equal(pincache_tree_covered_bytes(tree), 100);
    pincache_tree_destroy(tree);
}

TEST(test_iterate_stops_at_the_first_result)
{
    struct pincache_tree *const tree = new_tree();
    int visits = 0;

    for (uintptr_t i = 1; i <= 3; i++)
        add(tree, i, 10, i);
    assert_int_equal(pincache_tree_iterate(tree, 0, 10, true, stop_at_two, &visits), 42);
    assert_int_equal(visits, 2);
    pincache_tree_destroy(tree);
}

static int replace_with_later(uintptr_t base, uintptr_t bound, void *value, void *context)
{
    assert_int_equal(pincache_tree_clean(context), -EDEADLK);
    assert_int_equal(pincache_tree_delete(context, base, bound, value), 0);
    return pincache_tree_insert(context, base + 5000, bound + 5000, value, 0);
}

TEST(test_a_visitor_may_edit_and_sees_one_snapshot)
{
    struct pincache_tree *const tree = new_tree();
    void *found[1001];

    for (uintptr_t i = 0; i < 1000; i++)
        add(tree, i, i, i);
    assert_int_equal(pincache_tree_iterate(tree, 0, SIZE_MAX, true, replace_with_later, tree), 0);
    assert_int_equal(pincache_tree_size(tree), 1000);
    assert_int_equal(pincache_tree_find_all(tree, 5000, 1000, found, 1001), 1000);
    pincache_tree_destroy(tree);
}

TEST(test_dump_prints_the_range_and_reports_a_failed_write)
{
    struct pincache_tree *const tree = new_tree();
    char text[128] = "";
    FILE *const out = fmemopen(text, sizeof(text), "w"), *const full = fopen("/dev/full", "w");

    add(tree, 0x10, 0x1f, 0xa);
    add(tree, 0x40, 0x4f, 0xb);
    assert_int_equal(pincache_tree_dump_range(tree, 0, 0x20, "100%s", out), 0);
    assert_string_equal(text, "100%s\n  [0x10, 0x1f] 0xa\n");
    assert_int_equal(pincache_tree_dump_range(tree, 0, 0x20, NULL, full), -EIO);
    fclose(out);
    fclose(full);
    pincache_tree_destroy(tree);
}

/* Were an update linear in the intervals that it overlaps, these would run for hours and miss the deadline. */
TEST(test_updates_do_not_visit_what_they_overlap)
{
    const uintptr_t count = SANITIZED ? 100000 : 300000;
    struct pincache_tree *const tree = new_tree();

    for (uintptr_t i = 0; i < count; i++)
        add(tree, 2 * i, 2 * i, 0);
    for (uintptr_t i = 0; i < count; i++) {
        add(tree, 0, 2 * count - 1, 1);
        assert_int_equal(pincache_tree_covered_bytes(tree), 2 * count);
        assert_int_equal(pincache_tree_delete(tree, 0, 2 * count - 1, VALUE(1)), 0);
    }
    assert_int_equal(pincache_tree_covered_bytes(tree), count);
    for (uintptr_t i = 1; i <= count; i++) {
        add(tree, 0, 2 * count - 1, i);
        add(tree, i, 2 * count - i, 1);
    }
    assert_int_equal(pincache_tree_size(tree), 3 * count);
    pincache_tree_destroy(tree);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_bad_arguments_are_refused_and_outputs_kept),
        ENTRY(test_order_is_base_up_bound_down_value_up),
        ENTRY(test_touching_is_not_overlapping_and_neighbours_do_not_cover),
        ENTRY(test_the_whole_address_space_saturates),
        ENTRY(test_the_limit_counts_distinct_bytes),
        ENTRY(test_iterate_stops_at_the_first_result),
        ENTRY(test_a_visitor_may_edit_and_sees_one_snapshot),
        ENTRY(test_dump_prints_the_range_and_reports_a_failed_write),
        ENTRY(test_updates_do_not_visit_what_they_overlap),
    };

    return RUN_TESTS(tests);
}
