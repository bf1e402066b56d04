#include "tree/walk.h"

#include "tree/reach.h"
#include "tree/slots.h"

typedef unsigned reach_function(const uintptr_t *bound, uintptr_t address);

/* A bit for each slot of @node whose bound is at least @min_bound. */
static ALWAYS_INLINE unsigned reaching(const struct node *node, uintptr_t min_bound, reach_function *reach)
{
    return reach(node->bound, min_bound) & ((1U << node->count) - 1);
}

/* As reaching(), for a node that the walk descends into. */
static ALWAYS_INLINE unsigned enter(const struct node *node, uintptr_t min_bound, reach_function *reach)
{
    /* We know which slot we want only once the bounds have been read. Prefetch all, so the two cache misses overlap. */
#pragma GCC unroll 4
    for (size_t offset = 0; offset < sizeof(node->slot); offset += CACHE_LINE)
        __builtin_prefetch((const char *)node->slot + offset);
    return reaching(node, min_bound, reach);
}

/* Return @staged, a set of slots of the staging leaf, or 0 if the first of them, and so all, start past max_base. */
static ALWAYS_INLINE unsigned within_search(const struct walk *walk, unsigned staged)
{
    return staged && walk->stage->slot[__builtin_ctz(staged)].base <= walk->max_base ? staged : 0;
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

/* End the walk of the B+-tree, and take the next result from the staging leaf, if it has one. */
static ALWAYS_INLINE bool only_staged_left(struct walk *walk)
{
    walk->depth = 0;
    return take_staged(walk);
}

/* Whether the staging leaf's next result comes before @other. The leaf must have one. */
static ALWAYS_INLINE bool staged_is_first(const struct walk *walk, struct interval other)
{
    const unsigned i = (unsigned)__builtin_ctz(walk->staged);
    const uintptr_t base = walk->stage->slot[i].base;

    return base != other.base ? base < other.base : compare_tied(walk->stage, i, &other) < 0;
}

/* The body of walk_next(): a depth-first search that resumes from walk->path. It is inlined once for each @reach. */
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
            /* No interval of the B+-tree can match: see draft_note_alone(). */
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
                walk->path[depth].unvisited = unvisited; /* come back to slot i at the next step */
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

/* This is not an ifunc, because their resolvers run before the sanitizers are ready. */
__attribute__((constructor(101))) static void pick_step(void)
{
    if (reach_vector_works())
        walk_next = step_vector;
}
