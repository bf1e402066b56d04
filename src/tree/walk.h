/*
 * Searching one snapshot, in order. Allocates nothing and writes only the cursor. The caller is in a read section.
 *
 * Both kinds of search want the intervals with bound >= min_bound and base <= max_base. The first test is read off
 * each node's bounds, and the first interval to fail the second ends the walk, so a result costs one descent. The
 * results from a staging leaf are merged in.
 */
#ifndef TREE_WALK_H
#define TREE_WALK_H

#include "tree/node.h"

struct walk {
    struct interval at; /* the current result */
    uintptr_t min_bound, max_base;
    const struct node *root;  /* until the first step */
    const struct node *stage; /* the staging leaf, if there is one */
    unsigned staged;          /* its slots that are results, and still to come */
    unsigned depth;
    struct {
        const struct node *node;
        unsigned unvisited;
    } path[TREE_LEVELS];
};

/* The intervals that cover all of [first, last]. @root may be NULL. */
static inline void walk_covering(struct walk *walk, const struct node *root, uintptr_t first, uintptr_t last)
{
    walk->min_bound = last;
    walk->max_base = first;
    walk->root = root;
    walk->staged = walk->depth = 0;
}

/* The intervals that share a byte with [first, last]. */
static inline void walk_overlapping(struct walk *walk, const struct node *root, uintptr_t first, uintptr_t last)
{
    walk_covering(walk, root, last, first);
}

/* Move walk->at to the next result. Do not call it again after it has returned false. */
extern bool (*walk_next)(struct walk *walk);

#endif
