/*
 * An iterator over the intervals of one snapshot that match a search, in the tree's order. It allocates nothing and
 * writes only the struct walk. The caller stays in a read section throughout.
 *
 * Both kinds of search want the intervals with bound >= min_bound and base <= max_base. The walk enters only the slots
 * whose bound passes the first test. Intervals are sorted by base, so it ends at the first slot that fails the second.
 * Each result thus costs at most one descent. Results from a staging leaf are merged into the order.
 */
#ifndef TREE_WALK_H
#define TREE_WALK_H

#include "tree/node.h"

struct walk {
    struct interval at; /* the current result */
    uintptr_t min_bound, max_base;
    const struct node *root;  /* NULL after the first step */
    const struct node *stage; /* the staging leaf, if there is one */
    unsigned staged;          /* a bit for each of its slots that passes the first test and is still to come */
    unsigned depth;
    struct {
        const struct node *node;
        unsigned unvisited; /* the same bits, for this node */
    } path[TREE_LEVELS];    /* from the root down; `depth` entries are in use */
};

/* Begin a walk over the intervals that cover all of [first, last]. @root may be NULL. */
static inline void walk_covering(struct walk *walk, const struct node *root, uintptr_t first, uintptr_t last)
{
    walk->min_bound = last;
    walk->max_base = first;
    walk->root = root;
    walk->staged = walk->depth = 0;
}

/* Begin a walk over the intervals that share a byte with [first, last]. */
static inline void walk_overlapping(struct walk *walk, const struct node *root, uintptr_t first, uintptr_t last)
{
    walk_covering(walk, root, last, first);
}

/* Move walk->at to the next result. Do not call it again after it has returned false. */
extern bool (*walk_next)(struct walk *walk);

#endif
