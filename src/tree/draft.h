/*
 * A draft is a copy-on-write transaction on a tree. It copies the nodes on the paths that it changes, edits the copies,
 * and publishes them all with one compare-and-swap of the root. If that fails, it makes another attempt.
 *
 *     draft_open(&draft, tree);
 *     do {
 *         draft_restart(&draft);
 *         error = draft_insert(&draft, interval);
 *     } while (!error && !draft_commit(&draft));
 *     draft_close(&draft);
 *
 * - An open draft is an SRCU section. The root that it started from cannot be reused, so the swap has no ABA problem.
 * - An attempt stamps the nodes that it makes with a version that no node in its snapshot has. A node with that version
 *   is the draft's own and is edited in place, so each node is copied once, however many edits touch it.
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
    bool measured; /* the kind of tree: see node.h */
};

/* Set up the zeroed @tree. Its nodes are in a slab of @deferred, and are freed with it. Returns 0 or -ENOMEM. */
int tree_init(struct tree *tree, struct deferred *deferred, bool measured);

/* The current snapshot, which stays valid until the caller's read section, of either kind, ends. */
static inline struct node *tree_root(const struct tree *tree)
{
    /* Pairs with the swap in draft_commit(). rcu/srcu.h requires seq_cst. */
    return atomic_load_explicit(&tree->root, memory_order_seq_cst);
}

/* How many intervals the snapshot @root has. */
static inline size_t tree_size(const struct node *root)
{
    return root ? root->size : 0;
}

/* Greater than the version of any node under @root, and never 0. No two snapshots of an unmeasured tree share it. */
static inline uint64_t tree_version(const struct node *root)
{
    return root ? root->version + 1 : 1;
}

enum { DRAFT_NODES = 256 };

/*
 * The most nodes that one edit can allocate, and the most that it can drop. At each level it may replace a node and its
 * sibling, and drop one of the copies in a merge. The extra level is for a new root or the staging leaf.
 */
#define EDIT_NODES(levels) (3 * ((levels) + 1))
_Static_assert(2 * EDIT_NODES(TREE_LEVELS) <= DRAFT_NODES, "two edits must always fit");

/* The nodes from the root down to a leaf, and the slot taken in each, indexed by height. `top` is the root's height. */
struct path {
    unsigned top;
    struct node *node[TREE_LEVELS];
    unsigned index[TREE_LEVELS];
};

struct draft {
    struct tree *tree;
    struct node *base; /* the snapshot that this attempt started from */
    struct node *root; /* that snapshot with the edits so far */
    uint64_t version;
    size_t size; /* how many intervals `root` has */
    struct srcu_reader reader;
    struct slab_list nodes, objects; /* what draft_close() will free: replaced nodes, and those of draft_defer() */
    struct slab *object_slab;
    size_t deferred; /* bytes, for deferred_account() */
    unsigned backoff;
    bool path_valid;  /* `path` still leads from the root to a leaf, through the draft's own nodes */
    struct path path; /* of the last edit */
    unsigned owned, used, dropped;
    struct node *own[DRAFT_NODES];  /* `owned` unpublished nodes, kept over attempts; this one has the first `used` */
    struct node *drop[DRAFT_NODES]; /* `dropped` nodes, to be freed if this attempt is published */
};

/* Until draft_close(), TSan ignores this thread's accesses. So call none of the program's code meanwhile. */
void draft_open(struct draft *draft, struct tree *tree);

/* Begin an attempt on the current snapshot, and discard any edits that were not committed. */
void draft_restart(struct draft *draft);

/* Whether the attempt's arrays can take @edits more edits, in the worst case. The first two always fit. */
static inline bool draft_can_edit(const struct draft *draft, unsigned edits)
{
    const struct node *const top = draft->root && draft->root->older ? draft->root->older : draft->root;

    return MAX(draft->used, draft->dropped) + edits * EDIT_NODES(top ? top->height + 1 : 0) <= DRAFT_NODES;
}

/*
 * Return 0, -EEXIST, -ENOENT or -ENOMEM. The middle two change nothing; after -ENOMEM, do not commit the attempt. Only
 * a measured tree checks for -EEXIST, so never insert an interval twice into an unmeasured one.
 */
int draft_insert(struct draft *draft, struct interval interval);
int draft_delete(struct draft *draft, struct interval interval);

/*
 * If the staging leaf is full, move its intervals into the B+-tree, but delete those whose values are dead. An insert
 * into a full leaf does the same without the deletes, so this call is optional. It must come just before an insert, and
 * the two count as one edit.
 *
 * Stores the deleted values in @swept, and returns how many there are, or -ENOMEM.
 */
int draft_sweep(struct draft *draft, bool (*is_dead)(const void *value), void *swept[NODE_SLOTS]);

/*
 * Tell an unmeasured tree that @interval, which was just inserted, overlaps no other. This is optional. Until the next
 * such call or sweep, a search within @interval skips the B+-tree. That speeds up the commonest invalidation, which is
 * of the buffer that was registered last.
 */
static inline void draft_note_alone(struct draft *draft, struct interval interval)
{
    draft->root->gap_base = interval.base;
    draft->root->gap_end = interval.bound + 1;
}

/* Publish the attempt, or return false if another writer has committed since draft_restart(). */
bool draft_commit(struct draft *draft);

/* Have draft_close() free @object, even if nothing is committed. @slab is the second slab of tree->deferred. */
static inline void draft_defer(struct draft *draft, struct slab *slab, struct slab_link *object)
{
    draft->object_slab = slab;
    slab_list_add(&draft->objects, object);
}

/* End the SRCU section, and free the replaced nodes after a grace period. May pause, as deferred_account() does. */
void draft_close(struct draft *draft);

/* The rest is for btree.c and edit.c. */

/* Make an empty node, or a copy that replaces @node. They return NULL if memory ran out. */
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
