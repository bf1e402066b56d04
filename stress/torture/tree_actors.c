/* Writers churn intervals under a limit, among fixed ones that readers must always see. */
#include "actors.h"

#include <pincache/tree.h>

#include "taps.h"

enum { SPACE = 1 << 16, FIXED = 64, STRIDE = SPACE / FIXED, CHURNED = 512, MAX_LENGTH = 256, LIMIT = SPACE / 2 };

struct value {
    uintptr_t base, bound;
    bool fixed, retired;
};

static struct pincache_tree *tree;
static _Atomic(struct value *) churned[CHURNED];
static counter inserted, retired;

static void retire(void *argument, void *context)
{
    struct value *const value = argument;

    (void)context;
    REQUIRE(pincache_torture_locks_held() == 0, "P2: retire ran with a lock held");
    REQUIRE(!value->retired, "a value was retired twice");
    value->retired = true;
    chaos_delay();
    free(value);
    tally(&retired);
}

static struct value *insert(uintptr_t base, size_t length, bool fixed)
{
    struct value *const value = malloc(sizeof(*value));

    CHECK(value);
    *value = (struct value){base, base + length - 1, fixed, false};
    const int error = pincache_tree_insert(tree, value->base, value->bound, value, LIMIT);
    if (error) {
        REQUIRE(error == -EAGAIN || error == -ENOMEM, "an insert failed with an error that nothing explains");
        free(value);
        return NULL;
    }
    tally(&inserted);
    return value;
}

void step_tree_writer(void)
{
    struct value *const fresh = insert(draw(SPACE), 1 + draw(MAX_LENGTH), false);
    /* Pairs with itself: whoever takes a value out deletes it. */
    struct value *const old = atomic_exchange_explicit(&churned[draw(CHURNED)], fresh, memory_order_acq_rel);
    int error = 0;

    while (old && (error = pincache_tree_delete(tree, old->base, old->bound, old)) == -ENOMEM)
        continue;
    REQUIRE(!error, "the tree lost an interval");
    if (one_in(4096))
        CHECK(pincache_tree_clean(tree) == 0);
}

struct survey {
    uintptr_t last_base;
    size_t fixed;
};

static int survey_one(uintptr_t base, uintptr_t bound, void *argument, void *context)
{
    const struct value *const value = argument;
    struct survey *const survey = context;

    REQUIRE(!value->retired && value->base == base && value->bound == bound, "a reader met a retired value");
    REQUIRE(base >= survey->last_base, "a snapshot is out of order");
    survey->last_base = base;
    survey->fixed += value->fixed;
    return 0;
}

void step_tree_reader(void)
{
    const uintptr_t addr = draw(FIXED) * STRIDE;
    struct survey survey = {0};
    void *found;

    pincache_read_lock();
    REQUIRE(pincache_tree_find(tree, addr, 1, &found) == 0, "a search missed an interval that was never deleted");
    chaos_delay();
    const struct value *const value = found;
    REQUIRE(!value->retired && value->base <= addr && addr <= value->bound, "a reader met a retired value");
    pincache_read_unlock();

    REQUIRE(pincache_tree_covered_bytes(tree) <= LIMIT, "P5: the tree covers more than its limit");
    if (one_in(64)) {
        CHECK(pincache_tree_iterate(tree, 0, SPACE, true, survey_one, &survey) == 0);
        REQUIRE(survey.fixed == FIXED, "a snapshot lacks an interval that was never deleted");
    }
}

void tree_actors_begin(void)
{
    CHECK(pincache_tree_create(retire, NULL, &tree) == 0);
    for (size_t i = 0; i < FIXED; i++)
        CHECK(insert(i * STRIDE, 1, true));
}

uint64_t tree_actors_end(void)
{
    const uint64_t count = get(&inserted);

    pincache_tree_destroy(tree);
    REQUIRE(get(&retired) == count, "a value was never retired");
    for (size_t i = 0; i < CHURNED; i++)
        atomic_store_explicit(&churned[i], NULL, memory_order_relaxed);
    set(&inserted, 0);
    set(&retired, 0);
    return count;
}
