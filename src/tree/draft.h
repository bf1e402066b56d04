/*
 * A draft is a copy-on-write transaction on a tree: it copies the paths, edits the copies, and swaps the root.
 *
 *     draft_open(&draft, tree);
 *     do {
 *         draft_restart(&draft);
 *         error = draft_insert(&draft, interval);
 *     } while (!error && !draft_commit(&draft));
 *     draft_close(&draft);
 *
 * - An open draft is an SRCU section, so its root cannot be reused under it and the swap has no ABA problem.
 * - It copies each node once, however many edits touch it: a node that bears the draft's version is the draft's own.
 * - A commit fails only because another has succeeded, so writers are lock-free.
 */
#ifndef TREE_DRAFT_H
#define TREE_DRAFT_H

#include "base/sanitizer.h"
#include "rcu/deferred.h"
#include "rcu/srcu.h"
#include "tree/node.h"

struct tree {
    struct slab nodes;
    _Alignas(CACHE_LINE) _Atomic(struct node *) root; /* NULL when empty */
    struct deferred *deferred;
    bool measured; /* whether it counts covered bytes */
};

/* @tree must be zeroed. It adds one slab to @deferred, and goes when that is destroyed. Returns 0 or -ENOMEM. */
int tree_init(struct tree *tree, struct deferred *deferred, bool measured);

/* The current snapshot. Inside a read section. */
static inline struct node *tree_root(const struct tree *tree)
{
    /* Pairs with the swap in draft_commit(); seq_cst, as rcu/srcu.h demands. */
    return atomic_load_explicit(&tree->root, memory_order_seq_cst);
}

/* How many intervals the snapshot @root has. */
static inline size_t tree_size(const struct node *root)
{
    return root ? root->size : 0;
}

/* A number that is never 0, and in a tree that is not measured, differs between any two snapshots. */
static inline uint64_t tree_version(const struct node *root)
{
    return root ? root->version + 1 : 1;
}

enum { DRAFT_NODES = 256 };

/* An edit copies a node and its sibling at each level, may drop one of the copies, and may add a level or a stage. */
#define EDIT_NODES(levels) (3 * ((levels) + 1))
_Static_assert(2 * EDIT_NODES(TREE_LEVELS) <= DRAFT_NODES, "two edits must always fit");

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
    struct srcu_reader reader;
    struct slab_list nodes, objects; /* to be freed */
    struct slab *object_slab;
    size_t deferred; /* bytes, for deferred_account() */
    unsigned backoff;
    bool path_holds; /* the path is the draft's own, and still leads from the root to a leaf */
    struct path path;
    unsigned owned, used, dropped;
    struct node *own[DRAFT_NODES];  /* allocated; the first `used` are in this attempt */
    struct node *drop[DRAFT_NODES]; /* to be freed if this attempt is published */
};

/* No code of the program's may run until draft_close(), as TSan is told to look away. */
void draft_open(struct draft *draft, struct tree *tree);

/* Begin an attempt on the current snapshot. */
void draft_restart(struct draft *draft);

/* Whether so many more edits fit, however many nodes they touch. */
static inline bool draft_has_room_for(const struct draft *draft, unsigned edits)
{
    const struct node *const top = draft->root && draft->root->older ? draft->root->older : draft->root;

    return MAX(draft->used, draft->dropped) + edits * EDIT_NODES(top ? top->height + 1 : 0) <= DRAFT_NODES;
}

/* Whether another edit fits. The first two always do. */
static inline bool draft_has_room(const struct draft *draft)
{
    return draft_has_room_for(draft, 1);
}

/*
 * -EEXIST and -ENOENT change nothing. After -ENOMEM the attempt must not be committed. Only a measured tree looks for
 * -EEXIST: into any other, do not insert what is there.
 */
int draft_insert(struct draft *draft, struct interval interval);
int draft_delete(struct draft *draft, struct interval interval);

/*
 * Optional, just before an insert, of whose edit it is a part. If the staging leaf (see edit.c) is full, delete those
 * of its intervals whose values are dead, which spares the B+-tree their coming and going.
 *
 * Returns how many values it stored in @swept, or -ENOMEM.
 */
int draft_sweep(struct draft *draft, bool (*is_dead)(const void *value), void *swept[NODE_SLOTS]);

/*
 * Optional, just after inserting @interval into a tree that is not measured: the caller knows that it overlaps no
 * other. Until the next such call or sweep, a search within it reads only the staging leaf. That is the usual
 * invalidation: of the buffer that was registered last.
 */
static inline void draft_note_alone(struct draft *draft, struct interval interval)
{
    draft->root->gap_base = interval.base;
    draft->root->gap_end = interval.bound + 1;
}

/* Publish the attempt, or return false if another writer came first. */
bool draft_commit(struct draft *draft);

/* Free @object with the nodes that were replaced, commit or no commit. @slab is the other slab of tree->deferred. */
static inline void draft_defer(struct draft *draft, struct slab *slab, struct slab_link *object)
{
    draft->object_slab = slab;
    slab_list_add(&draft->objects, object);
}

/* May pause, as deferred_account() does. */
void draft_close(struct draft *draft);

/* The rest is for the edits. Make an empty node, or a copy that replaces @node. NULL is -ENOMEM. */
struct node *draft_new_node(struct draft *draft, unsigned height);
struct node *draft_copy(struct draft *draft, struct node *node);

/* @node itself if it is the draft's own, else a copy. */
static inline struct node *draft_writable(struct draft *draft, struct node *node)
{
    return node->version == draft->version ? node : draft_copy(draft, node);
}

/* Free @node if this attempt is published. */
static inline void draft_drop(struct draft *draft, struct node *node)
{
    draft->drop[draft->dropped++] = node;
}

#endif
