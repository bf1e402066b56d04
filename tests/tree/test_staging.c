/* A tree with a staging leaf, as the cache has: random drafts must agree with a plain array. */
#include "tree/draft.h"
#include "tree/walk.h"

#include "support/harness.h"

enum { ITEMS = 6000 };

/* An interval's value is the address of its item. */
static struct item {
    struct interval interval;
    bool present, dead;
} items[ITEMS];

static size_t population;
static struct interval last_alone;

static bool is_dead(const void *value)
{
    return ((const struct item *)value)->dead;
}

static bool in_order(struct interval a, struct interval b)
{
    return a.base != b.base ? a.base < b.base : a.bound != b.bound ? a.bound > b.bound : a.value < b.value;
}

static size_t count_overlapping(uintptr_t first, uintptr_t last)
{
    size_t count = 0;

    for (const struct item *item = items; item < items + ITEMS; item++)
        count += item->present && item->interval.base <= last && item->interval.bound >= first;
    return count;
}

static void check_walk(const struct node *root, uintptr_t first, uintptr_t last)
{
    struct interval before = {0};
    size_t seen = 0;
    struct walk walk;

    for (walk_overlapping(&walk, root, first, last); walk_next(&walk); before = walk.at, seen++) {
        const struct item *const item = walk.at.value;

        CHECK(item->present && memcmp(&item->interval, &walk.at, sizeof(walk.at)) == 0);
        CHECK(walk.at.base <= last && walk.at.bound >= first && (!seen || in_order(before, walk.at)));
    }
    CHECK(seen == count_overlapping(first, last));
}

static void insert(struct draft *draft, struct item *item, bool sweep)
{
    void *swept[NODE_SLOTS];
    const int count = sweep ? draft_sweep(draft, is_dead, swept) : 0;

    CHECK(count >= 0);
    for (int i = 0; i < count; i++, population--) {
        struct item *const gone = swept[i];

        CHECK(gone->present && gone->dead);
        gone->present = false;
    }
    CHECK(draft_delete(draft, item->interval) == -ENOENT && draft_insert(draft, item->interval) == 0);
    if (draft->root->count % 8 == 0 && !count_overlapping(item->interval.base, item->interval.bound)) {
        draft_note_alone(draft, item->interval);
        last_alone = item->interval;
    }
    item->present = true;
    population++;
}

static void run_drafts(uintptr_t spread, bool sequential)
{
    struct random random = random_stream(spread + sequential);
    struct deferred deferred = {0};
    struct tree tree = {0};
    size_t next = 0;

    CHECK(deferred_init(&deferred) == 0 && tree_init(&tree, &deferred, false) == 0);
    population = 0;
    for (size_t i = 0; i < ITEMS; i++) {
        const uintptr_t base = sequential ? i * spread / ITEMS : random_below(&random, spread);

        items[i] = (struct item){.interval = {base, base + random_below(&random, 4), &items[i]}};
    }
    for (size_t round = 0; round < 1200; round++) {
        const bool growing = round / 300 % 2 == 0;
        struct draft draft;

        draft_open(&draft, &tree);
        draft_restart(&draft);
        for (size_t edits = 1 + random_below(&random, 80); edits && draft_can_edit(&draft, 1); edits--) {
            struct item *const item = &items[sequential ? next++ % ITEMS : random_below(&random, ITEMS)];

            if (!item->present && (growing || random_below(&random, 50) == 0)) {
                item->dead = random_below(&random, 4) == 0;
                insert(&draft, item, round % 2);
            } else if (item->present && (!growing || random_below(&random, 8) == 0)) {
                CHECK(draft_delete(&draft, item->interval) == 0);
                item->present = false;
                population--;
            }
        }
        CHECK(draft.used <= DRAFT_NODES && draft.dropped <= DRAFT_NODES && draft_commit(&draft));
        CHECK(tree_size(tree_root(&tree)) == population);

        const uintptr_t first = items[(next + ITEMS - 1) % ITEMS].interval.base;
        check_walk(tree_root(&tree), first, first + random_below(&random, 8));
        check_walk(tree_root(&tree), last_alone.base, last_alone.bound + round % 2);
        if (round % 8 == 0)
            check_walk(tree_root(&tree), 0, UINTPTR_MAX);
        draft_close(&draft);
        next += !sequential;
    }
    deferred_destroy(&deferred);
}

TEST(test_scattered_intervals)
{
    run_drafts(1 << 20, false);
}

TEST(test_intervals_that_tie)
{
    run_drafts(40, false);
}

TEST(test_intervals_that_come_and_go_in_order)
{
    run_drafts(1 << 20, true);
    run_drafts(ITEMS / 8, true);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_scattered_intervals),
        ENTRY(test_intervals_that_tie),
        ENTRY(test_intervals_that_come_and_go_in_order),
    };

    return RUN_TESTS(tests);
}
