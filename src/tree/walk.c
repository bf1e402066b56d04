#include "tree/walk.h"

#include "tree/reach.h"

typedef unsigned reach_function(const uintptr_t *bound, uintptr_t address);

static ALWAYS_INLINE unsigned enter(const struct node *node, uintptr_t min_bound, reach_function *reach)
{
    /* Which slot is wanted is not known until the bounds arrive. Fetching all of them now saves a second wait. */
#pragma GCC unroll 4
    for (size_t offset = 0; offset < sizeof(node->slot); offset += CACHE_LINE)
        __builtin_prefetch((const char *)node->slot + offset);
    return reach(node->bound, min_bound) & ((1U << node->count) - 1);
}

static ALWAYS_INLINE bool step(struct walk *walk, reach_function *reach)
{
    const uintptr_t min_bound = walk->min_bound;
    const struct node *node = walk->root;
    unsigned depth = walk->depth;
    unsigned unvisited = node ? enter(node, min_bound, reach) : 0;

    walk->root = NULL;
    for (;;) {
        while (!unvisited) {
            if (depth == 0)
                return false;
            depth--;
            node = walk->path[depth].node;
            unvisited = walk->path[depth].unvisited;
        }

        WEAK_POINT("walk");
        const unsigned i = (unsigned)__builtin_ctz(unvisited);
        if (node->slot[i].base > walk->max_base)
            return false;
        walk->path[depth].node = node;
        walk->path[depth].unvisited = unvisited & (unvisited - 1);
        depth++;
        if (node->height == 0) {
            walk->at = (struct interval){node->slot[i].base, node->bound[i], node->slot[i].value};
            walk->depth = depth;
            return true;
        }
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
