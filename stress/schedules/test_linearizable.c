/*
 * The tree's concurrent histories are linearizable: each has an order of its calls that agrees with real time, and in
 * which a plain set of intervals gives the same results. The search is Wing and Gong's, remembering its dead ends.
 */
#include <inttypes.h>
#include <pincache/tree.h>

#include "support/harness.h"
#include "taps.h"

/*
 * A set of intervals is one word, with a bit for each. There are enough intervals to split and join the tree's nodes.
 * Each history works on only CONTESTED of them, so that its calls conflict.
 */
enum { INTERVALS = 64, SPACE = 256, CONTESTED = 5, THREADS = 4, CALLS_EACH = 4, CALLS = THREADS * CALLS_EACH + 1 };

enum kind { INSERT, DELETE, FIND, FIND_ALL, ITERATE, SIZE, COVERED, KINDS };

struct call {
    enum kind kind;
    unsigned interval; /* to insert or delete, or whose range to search */
    size_t limit;
    uint64_t began, ended, result;
};

struct history {
    uint64_t initial;
    size_t count;
    struct call call[CALLS];
};

/* The intervals are numbered in the tree's order. Each overlaps the next one or two. */
static uintptr_t base_of(unsigned interval)
{
    return (uintptr_t)3 * interval;
}

static uintptr_t bound_of(unsigned interval)
{
    return base_of(interval) + 3 + interval * 5 % 4;
}

static uint64_t bit(uintptr_t number)
{
    return UINT64_C(1) << number;
}

static size_t covered_by(uint64_t set)
{
    size_t bytes = 0;
    uintptr_t next = 0;

    for (unsigned i = 0; i < INTERVALS; i++) {
        if (set & bit(i) && bound_of(i) >= next) {
            bytes += bound_of(i) + 1 - (base_of(i) > next ? base_of(i) : next);
            next = bound_of(i) + 1;
        }
    }
    return bytes;
}

static uint64_t overlapping(uint64_t set, uintptr_t first, uintptr_t last)
{
    for (unsigned i = 0; i < INTERVALS; i++)
        if (base_of(i) > last || bound_of(i) < first)
            set &= ~bit(i);
    return set;
}

/* The sequential specification: apply @call to @set, and return the result that it should have. */
static uint64_t apply(const struct call *call, uint64_t *set)
{
    const uint64_t it = bit(call->interval), before = *set;
    const uintptr_t base = base_of(call->interval);
    const uint64_t at_base = overlapping(before, base, base);

    switch (call->kind) {
    case INSERT:
        if (before & it)
            return EEXIST;
        if (call->limit && covered_by(before | it) > call->limit)
            return EAGAIN;
        *set |= it;
        return 0;
    case DELETE:
        *set &= ~it;
        return before & it ? 0 : ENOENT;
    case FIND:
        return at_base & -at_base;
    case FIND_ALL:
        return overlapping(before, base, SPACE - 1);
    case ITERATE:
        return before;
    case SIZE:
        return (uint64_t)__builtin_popcountll(before);
    default:
        return covered_by(before);
    }
}

struct search {
    const struct history *history;
    /*
     * Indexed by the calls that are left. That is enough: every order of the other calls that gives their recorded
     * results leaves the same set of intervals.
     */
    bool dead_end[1 << CALLS];
};

static bool may_be_next(const struct history *history, uint32_t left, size_t candidate)
{
    for (size_t i = 0; i < history->count; i++)
        if (left & bit(i) && history->call[i].ended < history->call[candidate].began)
            return false;
    return left & bit(candidate);
}

// NOLINTNEXTLINE(misc-no-recursion): no deeper than CALLS
static bool can_order(struct search *search, uint32_t left, uint64_t set)
{
    const struct history *const history = search->history;

    if (!left || search->dead_end[left])
        return !left;
    for (size_t i = 0; i < history->count; i++) {
        uint64_t after = set;

        if (may_be_next(history, left, i) && apply(&history->call[i], &after) == history->call[i].result &&
            can_order(search, left & ~(uint32_t)bit(i), after))
            return true;
    }
    search->dead_end[left] = true;
    return false;
}

static bool is_linearizable(const struct history *history)
{
    struct search search = {.history = history};

    return can_order(&search, (uint32_t)bit(history->count) - 1, history->initial);
}

static struct pincache_tree *tree;
static pthread_barrier_t barrier;
static counter now;
static _Thread_local struct random *own_random;

static int collect(uintptr_t base, uintptr_t bound, void *value, void *context)
{
    CHECK(base == base_of((uintptr_t)value) && bound == bound_of((uintptr_t)value));
    *(uint64_t *)context |= bit((uintptr_t)value);
    return 0;
}

static uint64_t call_the_tree(const struct call *call)
{
    const uintptr_t base = base_of(call->interval), bound = bound_of(call->interval);
    void *const value = (void *)(uintptr_t)call->interval, *found[INTERVALS];
    uint64_t set = 0;

    switch (call->kind) {
    case INSERT:
        return (uint64_t)-pincache_tree_insert(tree, base, bound, value, call->limit);
    case DELETE:
        return (uint64_t)-pincache_tree_delete(tree, base, bound, value);
    case FIND:
        return pincache_tree_find(tree, base, 1, found) ? 0 : bit((uintptr_t)found[0]);
    case FIND_ALL:
        for (int i = pincache_tree_find_all(tree, base, SPACE - base, found, INTERVALS); i > 0; i--)
            set |= bit((uintptr_t)found[i - 1]);
        return set;
    case ITERATE:
        CHECK(pincache_tree_iterate(tree, 0, SPACE, true, collect, &set) == 0);
        return set;
    case SIZE:
        return pincache_tree_size(tree);
    default:
        return pincache_tree_covered_bytes(tree);
    }
}

static void record(struct call *call)
{
    call->began = bump(&now);
    call->result = call_the_tree(call);
    call->ended = bump(&now);
}

/* Sleeping, unlike yielding, lets the other threads in even on one busy core. */
static void dawdle(const char *name)
{
    if (own_random && random_below(own_random, strcmp(name, "walk") == 0 ? 64 : 6) == 0)
        usleep(1);
}

static void play(struct crew *crew, size_t index)
{
    struct history *const history = crew->shared;
    struct random random = random_stream(1 + index);

    own_random = &random;
    for (pthread_barrier_wait(&barrier); !get(&crew->stopping); pthread_barrier_wait(&barrier)) {
        for (size_t i = 0; i < CALLS_EACH; i++)
            record(&history->call[index * CALLS_EACH + i]);
        pthread_barrier_wait(&barrier);
    }
    own_random = NULL;
}

static void draw_history(struct history *history, uint64_t initial, struct random *random)
{
    /* The inserts' limit is near the bytes that are covered now, and is never less than one interval. */
    const size_t limit = covered_by(initial | bit(3));
    unsigned contested[CONTESTED];

    for (size_t i = 0; i < CONTESTED; i++)
        contested[i] = (unsigned)random_below(random, INTERVALS);
    *history = (struct history){.initial = initial, .count = CALLS};
    for (size_t i = 0; i < CALLS - 1; i++)
        history->call[i] = (struct call){
            .kind = (enum kind)random_below(random, random_below(random, 2) ? KINDS : DELETE + 1),
            .interval = contested[random_below(random, CONTESTED)],
            .limit = random_below(random, 4) ? 0 : limit + random_below(random, 4),
        };
    history->call[CALLS - 1].kind = ITERATE;
}

static bool updates_overlap(const struct history *history)
{
    for (const struct call *one = history->call; one < history->call + CALLS; one++)
        for (const struct call *other = history->call; other < one; other++)
            if (one->kind <= DELETE && other->kind <= DELETE && one->began < other->ended && other->began < one->ended)
                return true;
    return false;
}

static void print_history(const struct history *history)
{
    static const char *const names[] = {"insert", "delete", "find", "find_all", "iterate", "size", "covered_bytes"};

    printf("from the set %#" PRIx64 ":\n", history->initial);
    for (const struct call *call = history->call; call < history->call + history->count; call++)
        printf("  %" PRIu64 "-%" PRIu64 ": %s(%u, limit %zu) = %#" PRIx64 "\n", call->began, call->ended,
               names[call->kind], call->interval, call->limit, call->result);
}

TEST(test_concurrent_histories_are_linearizable)
{
    static const struct torture_taps taps = {.weak_point = dawdle};
    struct random random = random_stream(0);
    struct history history;
    struct crew crew;
    uint64_t present = 0;

    CHECK(pincache_tree_create(NULL, NULL, &tree) == 0 && pthread_barrier_init(&barrier, NULL, THREADS + 1) == 0);
    pincache_torture_install(&taps);
    crew_start(&crew, THREADS, play, &history);
    /* Only the histories in which updates raced count. */
    for (size_t raced = 0; raced < 100 + shrunk(2000); raced += updates_overlap(&history)) {
        draw_history(&history, present, &random);
        pthread_barrier_wait(&barrier);
        pthread_barrier_wait(&barrier);
        record(&history.call[CALLS - 1]);
        present = history.call[CALLS - 1].result;

        const bool linearizable = is_linearizable(&history);
        if (!linearizable)
            print_history(&history);
        CHECK(linearizable);
    }
    set(&crew.stopping, 1);
    pthread_barrier_wait(&barrier);
    crew_join(&crew);
    pincache_tree_destroy(tree);
}

TEST(test_the_checker_heeds_real_time)
{
    struct history history = {.count = 2, .call = {{INSERT, .began = 1, .ended = 3}, {SIZE, .began = 2, .ended = 5}}};

    assert_true(is_linearizable(&history));
    history.call[1].began = 4;
    assert_false(is_linearizable(&history));
}

TEST(test_the_checker_refuses_a_snapshot_that_never_was)
{
    struct history history = {
        .initial = bit(0),
        .count = 3,
        .call = {{DELETE, 0, .began = 2, .ended = 3},
                 {INSERT, 9, .began = 4, .ended = 5},
                 {ITERATE, .began = 1, .ended = 6}},
    };

    assert_true(is_linearizable(&history));
    history.call[2].result = bit(0) | bit(9);
    assert_false(is_linearizable(&history));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_the_checker_heeds_real_time),
        ENTRY(test_the_checker_refuses_a_snapshot_that_never_was),
        ENTRY(test_concurrent_histories_are_linearizable),
    };

    return RUN_TESTS(tests);
}
