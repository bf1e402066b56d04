/*
 * Changing a tree: copy the paths, edit the copies, and swap the root.
 *
 *     draft_open(&draft, tree);
 *     do {
 *         draft_restart(&draft);
 *         error = draft_insert(&draft, interval);
 *     } while (!error && !draft_commit(&draft));
 *     draft_close(&draft);
 *
 * A draft is a guest's read section, so its root cannot be reused under it and the swap has no ABA problem. It copies
 * each node once, however many edits touch it: a node that bears the draft's version is the draft's own.
 */
#ifndef TREE_DRAFT_H
#define TREE_DRAFT_H

#include "rcu/arena.h"
#include "rcu/read.h"
#include "tree/node.h"

struct tree {
    struct arena arena;
    _Alignas(CACHE_LINE) _Atomic(struct node *) root; /* NULL when empty */
    bool measured;                                    /* whether it counts covered bytes */
};

/* @tree must be zeroed. @items is the owner's own slab, or NULL. Returns 0 or a negative errno. */
int tree_init(struct tree *tree, bool measured, const struct slab_type *items);

/* The current snapshot. Inside a read section. */
static inline struct node *tree_root(const struct tree *tree)
{
    /* Pairs with the swap in draft_commit(); seq_cst for the guests' sake (see rcu/read.h). */
    return atomic_load_explicit(&tree->root, memory_order_seq_cst);
}

enum { DRAFT_NODES = 256 };

/* The way from the root to a leaf's slot, indexed by height. */
struct path {
    unsigned top;
    struct node *node[TREE_LEVELS];
    unsigned index[TREE_LEVELS];
};

struct draft {
    struct tree *tree;
    struct node *base; /* the snapshot that it started from */
    struct node *root;
    uint64_t version;
    size_t size;
    struct srcu_reader guest;
    struct slab_list nodes, items; /* to be freed */
    size_t deferred;               /* bytes, for arena_deferred() */
    unsigned backoff;
    bool path_holds; /* the last edit was a delete, and its path still leads to its leaf */
    struct path path;
    unsigned owned, used, dropped;
    struct node *own[DRAFT_NODES];  /* allocated; the first `used` are in this attempt */
    struct node *drop[DRAFT_NODES]; /* to be freed if this attempt is published */
};

void draft_open(struct draft *draft, struct tree *tree);

/* Begin an attempt on the current snapshot. */
void draft_restart(struct draft *draft);

/* Whether another edit fits. The first two always do. */
bool draft_has_room(const struct draft *draft);

/* -EEXIST and -ENOENT change nothing. After -ENOMEM the attempt must not be committed. */
int draft_insert(struct draft *draft, struct interval interval);
int draft_delete(struct draft *draft, struct interval interval);

/* Publish the attempt, or return false if another writer came first. */
bool draft_commit(struct draft *draft);

/* Free one of the arena's items along with the nodes that were replaced. */
static inline void draft_defer_item(struct draft *draft, struct slab_link *item)
{
    slab_list_add(&draft->items, item);
}

/* May pause, as arena_deferred() does. */
void draft_close(struct draft *draft);

/* For edit.c: a new empty node; @node itself or a copy that may be changed; and farewell to one. NULL is -ENOMEM. */
struct node *draft_new_node(struct draft *draft, unsigned height);
struct node *draft_writable(struct draft *draft, struct node *node);
void draft_drop(struct draft *draft, struct node *node);

#endif
