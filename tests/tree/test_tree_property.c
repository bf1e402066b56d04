/* Random inserts and deletes: the tree must agree with a plain sorted list. */
#include <pincache/tree.h>

#include "support/harness.h"

enum { CAPACITY = 3000 };

struct item {
    uintptr_t base, bound;
    void *value;
};

struct list {
    size_t count;
    struct item item[CAPACITY + 1];
};

/* Where the intervals of one run fall. Small spreads make them identical, nested and of the same base. */
struct shape {
    uintptr_t origin, spread, length;
    size_t values;
};

static int order(struct item a, struct item b)
{
    if (a.base != b.base)
        return a.base < b.base ? -1 : 1;
    if (a.bound != b.bound)
        return a.bound > b.bound ? -1 : 1;
    return ((uintptr_t)a.value > (uintptr_t)b.value) - ((uintptr_t)a.value < (uintptr_t)b.value);
}

static size_t place_of(const struct list *list, struct item item, bool *present)
{
    size_t i = 0;

    while (i < list->count && order(list->item[i], item) < 0)
        i++;
    *present = i < list->count && order(list->item[i], item) == 0;
    return i;
}

static void list_remove(struct list *list, size_t i)
{
    memmove(&list->item[i], &list->item[i + 1], (--list->count - i) * sizeof(list->item[0]));
}

static size_t list_covered(const struct list *list)
{
    __uint128_t sum = 0, next = 0;

    for (size_t i = 0; i < list->count; i++) {
        const __uint128_t start = list->item[i].base > next ? list->item[i].base : next;

        if (list->item[i].bound >= start) {
            next = (__uint128_t)list->item[i].bound + 1;
            sum += next - start;
        }
    }
    return sum > SIZE_MAX ? SIZE_MAX : (size_t)sum;
}

static int list_insert(struct list *list, struct item item, size_t limit)
{
    bool present;
    const size_t i = place_of(list, item, &present);

    if (present)
        return -EEXIST;
    if (limit && item.bound - item.base >= limit)
        return -ENOMEM;
    memmove(&list->item[i + 1], &list->item[i], (list->count++ - i) * sizeof(item));
    list->item[i] = item;
    if (!limit || list_covered(list) <= limit)
        return 0;
    list_remove(list, i);
    return -EAGAIN;
}

static int list_delete(struct list *list, struct item item)
{
    bool present;
    const size_t i = place_of(list, item, &present);

    if (present)
        list_remove(list, i);
    return present ? 0 : -ENOENT;
}

static struct item draw(struct random *random, const struct shape *shape)
{
    const uintptr_t base = shape->origin + random_below(random, shape->spread);
    const uintptr_t extra = random_below(random, random_below(random, 100) ? shape->length : shape->spread);

    return (struct item){base, extra > UINTPTR_MAX - base ? UINTPTR_MAX : base + extra,
                         (void *)random_below(random, shape->values)};
}

static int collect(uintptr_t base, uintptr_t bound, void *value, void *context)
{
    struct list *const list = context;

    CHECK(list->count < CAPACITY);
    list->item[list->count++] = (struct item){base, bound, value};
    return 0;
}

static void check_query(struct pincache_tree *tree, const struct list *list, struct item query, bool partial_ok)
{
    static struct list seen;
    const size_t size = query.bound - query.base + 1;
    void *values[8];
    size_t expected = 0;

    seen.count = 0;
    CHECK(pincache_tree_iterate(tree, query.base, size, partial_ok, collect, &seen) == 0);
    for (size_t i = 0; i < list->count; i++) {
        const struct item item = list->item[i];

        if (partial_ok ? item.base <= query.bound && item.bound >= query.base
                       : item.base <= query.base && item.bound >= query.bound)
            CHECK(expected < seen.count && order(seen.item[expected++], item) == 0);
    }
    CHECK(seen.count == expected);

    const size_t most = partial_ok ? ARRAY_SIZE(values) : 1, wanted = expected < most ? expected : most;
    if (partial_ok)
        CHECK(pincache_tree_find_all(tree, query.base, size, values, (int)most) == (int)wanted);
    else
        CHECK(pincache_tree_find(tree, query.base, size, values) == (wanted ? 0 : -ENOENT));
    for (size_t i = 0; i < wanted; i++)
        CHECK(values[i] == seen.item[i].value);
}

static void count_retire(void *value, void *context)
{
    (void)value;
    tally(context);
}

/* Grow to @peak, shrink to nothing, and grow a little again, so that every level splits and merges. */
static void run(const struct shape *shape, size_t peak, uint64_t stream)
{
    static struct list list;
    const size_t goals[] = {peak, 0, peak / 8};
    struct random random = random_stream(stream);
    struct pincache_tree *tree;
    counter retired = 0;
    size_t inserted = 0;

    list.count = 0;
    CHECK(pincache_tree_create(count_retire, &retired, &tree) == 0);
    for (size_t phase = 0; phase < ARRAY_SIZE(goals); phase++) {
        while (list.count != goals[phase]) {
            struct item item = draw(&random, shape);

            if (random_below(&random, 10) < (list.count < goals[phase] ? 8 : 2) && list.count < CAPACITY) {
                const size_t limit = random_below(&random, 8) ? 0 : list_covered(&list) + random_below(&random, 9);
                const int expected = list_insert(&list, item, limit == SIZE_MAX ? 0 : limit);

                CHECK(pincache_tree_insert(tree, item.base, item.bound, item.value, limit == SIZE_MAX ? 0 : limit) ==
                      expected);
                inserted += !expected;
            } else {
                if (list.count && random_below(&random, 8))
                    item = list.item[random_below(&random, list.count)];
                CHECK(pincache_tree_delete(tree, item.base, item.bound, item.value) == list_delete(&list, item));
            }
            CHECK(pincache_tree_size(tree) == list.count);
            CHECK(pincache_tree_covered_bytes(tree) == list_covered(&list));
            check_query(tree, &list, draw(&random, shape), random_below(&random, 2));
        }
    }
    CHECK(pincache_tree_clean(tree) == 0 && get(&retired) == inserted - list.count);
    pincache_tree_destroy(tree);
    CHECK(get(&retired) == inserted);
}

TEST(test_sparse_intervals)
{
    run(&(struct shape){1 << 20, 1 << 22, 400, 2}, CAPACITY, 1);
}

TEST(test_chains_of_overlaps)
{
    run(&(struct shape){0, 30000, 40, 2}, CAPACITY, 2);
}

TEST(test_nested_and_same_base_intervals)
{
    run(&(struct shape){0, 30, 200, 3}, CAPACITY / 2, 3);
}

TEST(test_identical_intervals)
{
    run(&(struct shape){7, 2, 2, 100000}, CAPACITY / 2, 4);
}

TEST(test_intervals_at_the_end_of_the_address_space)
{
    run(&(struct shape){UINTPTR_MAX - 4999, 5000, 20, 2}, CAPACITY / 2, 5);
}

TEST(test_intervals_across_the_whole_address_space)
{
    run(&(struct shape){0, UINTPTR_MAX, (uintptr_t)1 << 54, 2}, CAPACITY / 2, 6);
}

TEST(test_many_small_trees)
{
    for (uint64_t i = 0; i < 60; i++)
        run(&(struct shape){0, 50 + 20 * i, 1 + i % 16, 2}, 20 + i, 100 + i);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_sparse_intervals),
        ENTRY(test_chains_of_overlaps),
        ENTRY(test_nested_and_same_base_intervals),
        ENTRY(test_identical_intervals),
        ENTRY(test_intervals_at_the_end_of_the_address_space),
        ENTRY(test_intervals_across_the_whole_address_space),
        ENTRY(test_many_small_trees),
    };

    return RUN_TESTS(tests);
}
