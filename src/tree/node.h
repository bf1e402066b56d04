/*
 * The nodes of an augmented interval tree: an immutable B+-tree, sorted by base and augmented with the greatest bound.
 *
 * - A published node never changes, apart from the slab's two links, which readers do not look at.
 * - Leaves hold the intervals, by base up, then bound down, then value up. All leaves are at height 0.
 * - A slot of an inner node holds the least base and the greatest bound beneath it.
 * - The slots that are not in use have the greatest base there is.
 * - Every node but the root has at least NODE_MIN slots.
 * - A snapshot's root may be a staging leaf (see edit.c), which may be empty. Only that has `older` set.
 */
#ifndef TREE_NODE_H
#define TREE_NODE_H

#include <stdint.h>

#include "rcu/slab.h"

enum {
    NODE_SLOTS = 16,
    NODE_MIN = 4,
    TREE_LEVELS = 24, /* NODE_MIN to this power is more intervals than an address space can store */
};

struct interval {
    uintptr_t base, bound;
    void *value;
};

struct node {
    struct slab_link link;
    struct slab_tail tail;
    uint64_t version;            /* of the draft that made it */
    size_t size;                 /* in a root: how many intervals the tree has */
    struct node *older;          /* in a staging leaf: the root of the B+-tree of the other intervals, if any */
    uintptr_t gap_base, gap_end; /* likewise: no older interval has a byte in [gap_base, gap_end), if that is any */
    unsigned count, height;
    _Alignas(CACHE_LINE) uintptr_t bound[NODE_SLOTS];
    struct slot {
        uintptr_t base;
        union {
            void *value;
            struct node *child;
        };
    } slot[NODE_SLOTS];
    size_t gain[]; /* in a measured tree: see coverage.h */
};

#endif
