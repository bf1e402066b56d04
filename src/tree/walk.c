#include "tree/walk.h"

#include "tree/reach.h"
#include "tree/slots.h"

typedef unsigned reach_function(const uintptr_t *bound, uintptr_t address);

/* The slots of @node whose bounds reach @min_bound, as bits. */
static ALWAYS_INLINE unsigned reaching(const struct node *node, uintptr_t min_bound, reach_function *reach)
{
    return reach(node->bound, min_bound) & ((1U << node->count) - 1);
}

static ALWAYS_INLINE unsigned enter(const struct node *node, uintptr_t min_bound, reach_function *reach)
{
    /* Which slot is wanted is not known until the bounds arrive. Fetching all of them now saves a second wait. */
#pragma GCC unroll 4
    for (size_t offset = 0; offset < sizeof(node->slot); offset += CACHE_LINE)
        __builtin_prefetch((const char *)node->slot + offset);
    return reaching(node, min_bound, reach);
}

/* The first of these slots of the staging leaf may be past the end of the search, and then all are. */
static ALWAYS_INLINE unsigned within_search(const struct walk *walk, unsigned staged)
{
    return staged && walk->stage->slot[__builtin_ctz(staged)].base <= walk->max_base ? staged : 0;
}

static ALWAYS_INLINE struct interval interval_at(const struct node *leaf, unsigned i)
{
    return (struct interval){leaf->slot[i].base, leaf->bound[i], leaf->slot[i].value};
}

/* Take the next result from the staging leaf, if it has one. */
static ALWAYS_INLINE bool take_staged(struct walk *walk)
{
    if (likely(!walk->staged))
        return false;
    walk->at = interval_at(walk->stage, (unsigned)__builtin_ctz(walk->staged));
    walk->staged = within_search(walk, walk->staged & (walk->staged - 1));
    return true;
}

/* The B+-tree has no more results. */
static ALWAYS_INLINE bool only_staged_left(struct walk *walk)
{
    walk->depth = 0;
    return take_staged(walk);
}

/* Whether the staging leaf has a result that comes before @other. */
static ALWAYS_INLINE bool staged_is_first(const struct walk *walk, struct interval other)
{
    const unsigned i = (unsigned)__builtin_ctz(walk->staged);
    const uintptr_t base = walk->stage->slot[i].base;

    return base != other.base ? base < other.base : compare_tied(walk->stage, i, &other) < 0;
}

static ALWAYS_INLINE bool step(struct walk *walk, reach_function *reach)
{
    const uintptr_t min_bound = walk->min_bound;
    const struct node *node = walk->root;
    unsigned depth = walk->depth, unvisited = 0;

    if (node) {
        walk->root = NULL;
        if (node->older) {
            walk->stage = node;
            walk->staged = within_search(walk, reaching(node, min_bound, reach));
            if (min_bound >= node->gap_base && walk->max_base < node->gap_end)
                return only_staged_left(walk);
            node = node->older;
        }
        unvisited = enter(node, min_bound, reach);
    }
    for (;;) {
        while (unlikely(!unvisited)) {
            if (depth == 0)
                return only_staged_left(walk);
            depth--;
            node = walk->path[depth].node;
            unvisited = walk->path[depth].unvisited;
        }

        WEAK_POINT("walk");
        const unsigned i = (unsigned)__builtin_ctz(unvisited);
        if (node->slot[i].base > walk->max_base)
            return only_staged_left(walk);
        walk->path[depth].node = node;
        walk->path[depth].unvisited = unvisited & (unvisited - 1);
        if (node->height == 0) {
            walk->at = interval_at(node, i);
            walk->depth = depth + 1;
            if (unlikely(walk->staged) && staged_is_first(walk, walk->at)) {
                walk->path[depth].unvisited = unvisited;
                take_staged(walk);
            }
            return true;
        }
        depth++;
        node = node->slot[i].child;
        unvisited = enter(node, min_bound, reach);
    }
}

static bool step_scalar(struct walk *walk)
{
    return step(walk, reach_scalar);
}

REACH_VECTOR_TARGET static bool step_vector(struct walk *walk)
{
    return step(walk, reach_vector);
}

bool (*walk_next)(struct walk *walk) = step_scalar;

/* Not an ifunc: those run before the sanitizers are ready. */
__attribute__((constructor(101))) static void pick_step(void)
{
    if (reach_vector_works())
        walk_next = step_vector;
}
