/*
 * The nodes of an augmented interval tree: an immutable B+-tree, sorted by base and augmented with the greatest bound.
 *
 * An interval is [base, bound], where bound is its last byte. A root and all the nodes under it are a snapshot.
 *
 * - A published node never changes, apart from `link` and `tail`, which are the slab's and which readers do not look
 *   at.
 * - Leaves hold the intervals, by ascending base, then descending bound, then ascending value. All are at height 0.
 * - A slot of an inner node holds a child, and the least base and the greatest bound beneath that child.
 * - The slots from `count` on have the base UINTPTR_MAX, so that a search by base need not look at `count`.
 * - Every node of the B+-tree but its root has at least NODE_MIN slots.
 *
 * There are two kinds of tree:
 *
 * - A measured tree also counts the bytes that it covers (coverage.h). <pincache/tree.h> uses this kind.
 * - An unmeasured tree buffers its inserts (edit.c). The root of its snapshot is a staging leaf, which holds the newest
 *   intervals, may be empty, and points to the B+-tree of the older ones. A cache uses this kind.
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
    uintptr_t gap_base, gap_end; /* in a staging leaf: no interval under `older` overlaps [gap_base, gap_end) */
    unsigned count, height;
    _Alignas(CACHE_LINE) uintptr_t bound[NODE_SLOTS]; /* of each slot; kept together for the vector code in reach.h */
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
