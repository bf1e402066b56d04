/*
 * An edit finds its leaf, copies the path to it, changes the leaf, and then repairs the nodes above from the bottom up.
 * The invariants that it restores are in node.h.
 */
#include "tree/btree.h"

#include <errno.h>

#include "tree/coverage.h"
#include "tree/slots.h"

/* Two siblings merge if they have at most this many slots in all. A fuller node would soon have to split again. */
enum { MERGE_LIMIT = 12 };

/* Fill @path with where @key is or belongs, and return whether it is there. */
static bool descend(struct node *node, const struct interval *key, struct path *path)
{
    path->top = node->height;
    for (size_t height = node->height;; height--) {
        unsigned i;
        const bool found = find_slot(node, key, &i);

        /* In an inner node, the key is under the slot before i, unless slot i starts with the key or is the first. */
        i -= height && !found && i > 0;
        path->node[height] = node;
        path->index[height] = i;
        if (height == 0)
            return found;
        node = node->slot[i].child;
    }
}

/* Whether an interval that starts at @base belongs in the leaf of @path. With a tie on the base, the answer is no. */
static bool leads_to(const struct path *path, uintptr_t base)
{
    for (unsigned height = 1; height <= path->top; height++) {
        const struct node *const node = path->node[height];
        const unsigned i = path->index[height];

        if (base <= node->slot[i].base || (i + 1 < node->count && base >= node->slot[i + 1].base))
            return false;
    }
    return true;
}

/* As descend(), into draft->path. The edits of a batch tend to fall in one leaf, so it tries the last leaf first. */
static ALWAYS_INLINE bool locate(struct draft *draft, struct node *root, const struct interval *key)
{
    struct path *const path = &draft->path;

    if (draft->path_valid) {
        if (find_slot(path->node[0], key, &path->index[0]))
            return true;
        if (leads_to(path, key->base))
            return false;
        draft->path_valid = false;
    }
    return descend(root, key, path);
}

static struct node *writable_child(struct draft *draft, struct node *parent, unsigned i)
{
    return parent->slot[i].child = draft_writable(draft, parent->slot[i].child);
}

/* Replace the nodes of draft->path with the draft's own copies. Returns false if memory ran out. */
static bool copy_path(struct draft *draft, struct node **root)
{
    struct path *const path = &draft->path;
    struct node *node = *root = draft_writable(draft, *root);

    draft->path_valid = true;
    for (unsigned height = path->top; node; height--) {
        path->node[height] = node;
        if (height == 0)
            return true;
        node = writable_child(draft, node, path->index[height]);
    }
    return false;
}

/* The content of the slot that points to @node: its least base, its greatest bound, and the node. */
static struct interval summary(struct node *node)
{
    uintptr_t bound = node->bound[0];

    for (unsigned i = 1; i < node->count; i++)
        bound = MAX(node->bound[i], bound);
    return (struct interval){node->slot[0].base, bound, node};
}

/* Recompute slot @i of an inner node from its child. */
static void refresh_slot(struct node *node, unsigned i)
{
    set_slot(node, i, summary(node->slot[i].child));
}

/* A cheaper refresh_slot(), for when the only change beneath the slot is that @added was inserted. */
static void widen_slot(struct node *node, unsigned i, struct interval added)
{
    node->slot[i].base = MIN(added.base, node->slot[i].base);
    node->bound[i] = MAX(added.bound, node->bound[i]);
}

/* A cheaper refresh_slot(), for when the only change beneath the slot is that @removed was deleted. */
static void narrow_slot(struct node *node, unsigned i, struct interval removed)
{
    if (removed.bound == node->bound[i])
        refresh_slot(node, i);
    else
        node->slot[i].base = node->slot[i].child->slot[0].base;
}

/* Move slots between two siblings until @left has @keep of them. */
static void redistribute(const struct draft *draft, struct node *left, struct node *right, unsigned keep)
{
    const unsigned total = left->count + right->count;

    if (keep > left->count) {
        const unsigned moved = keep - left->count;

        move_slots(draft->tree->measured, left, left->count, right, 0, moved);
        move_slots(draft->tree->measured, right, 0, right, moved, right->count - moved);
        clear_slots(right, right->count - moved, right->count);
    } else {
        const unsigned moved = left->count - keep;

        move_slots(draft->tree->measured, right, moved, right, 0, right->count);
        move_slots(draft->tree->measured, right, 0, left, keep, moved);
        clear_slots(left, keep, left->count);
    }
    left->count = keep;
    right->count = total - keep;
}

static void update_gains(const struct draft *draft, struct node *node, unsigned first, unsigned last, uintptr_t bound)
{
    if (draft->tree->measured)
        coverage_update(node, first, last, bound);
}

static void update_all_gains(const struct draft *draft, struct node *node)
{
    update_gains(draft, node, 0, NODE_SLOTS, 0);
}

/* Split the full node @left, and add @content at slot @at. Returns the new right half, or NULL if memory ran out. */
static struct node *split(struct draft *draft, struct node *left, unsigned at, struct interval content)
{
    struct node *const right = draft_new_node(draft, left->height);
    /* Addresses tend to arrive in rising or falling order. A split near the growing end leaves fuller nodes behind. */
    const unsigned keep = at == NODE_SLOTS ? NODE_SLOTS - NODE_MIN + 1 : at <= 1 ? NODE_MIN - 1 : NODE_SLOTS / 2;

    if (!right)
        return NULL;
    redistribute(draft, left, right, keep);
    if (at <= keep)
        add_slot(draft->tree->measured, left, at, content);
    else
        add_slot(draft->tree->measured, right, at - keep, content);
    update_all_gains(draft, left);
    update_all_gains(draft, right);
    return right;
}

/* Make a new root whose slots are the old root, if there is one, and then @last. */
static int add_root(struct draft *draft, struct node **root, struct interval last)
{
    struct node *const below = *root;
    struct node *const above = draft_new_node(draft, below ? below->height + 1 : 0);

    if (!above)
        return -ENOMEM;
    if (below)
        add_slot(draft->tree->measured, above, 0, summary(below));
    add_slot(draft->tree->measured, above, above->count, last);
    update_all_gains(draft, above);
    *root = above;
    return 0;
}

int btree_insert(struct draft *draft, struct node **root, struct interval interval)
{
    const struct path *const path = &draft->path;
    struct interval carried = interval; /* the slot to add at this height: the interval, then each new right half */

    if (!*root)
        return add_root(draft, root, interval);
    if (locate(draft, *root, &interval))
        return -EEXIST;
    if (!draft->path_valid && !copy_path(draft, root))
        return -ENOMEM;

    /* Split full nodes on the way up, add a slot to the first that has space, and widen the slots above that. */
    unsigned height = 0, at = path->index[0];
    while (path->node[height]->count == NODE_SLOTS) {
        struct node *const right = split(draft, path->node[height], at, carried);

        if (!right)
            return -ENOMEM;
        carried = summary(right);
        draft->path_valid = false;
        if (height++ == path->top)
            return add_root(draft, root, carried);
        refresh_slot(path->node[height], path->index[height]);
        at = path->index[height] + 1;
    }
    add_slot(draft->tree->measured, path->node[height], at, carried);
    update_gains(draft, path->node[height], path->index[height], at, interval.bound);
    while (height++ < path->top) {
        widen_slot(path->node[height], path->index[height], interval);
        update_gains(draft, path->node[height], path->index[height], path->index[height], interval.bound);
    }
    return 0;
}

/* Merge children @i and @i + 1 of @parent, or even them out, as one has too few slots. False if memory ran out. */
static bool rebalance(struct draft *draft, struct node *parent, unsigned i)
{
    struct node *const left = writable_child(draft, parent, i);
    struct node *const right = writable_child(draft, parent, i + 1);

    if (!left || !right)
        return false;
    const unsigned total = left->count + right->count;
    if (total <= MERGE_LIMIT) {
        redistribute(draft, left, right, total);
        remove_slot(draft->tree->measured, parent, i + 1);
        draft_drop(draft, right);
    } else {
        redistribute(draft, left, right, total / 2);
        update_all_gains(draft, right);
        refresh_slot(parent, i + 1);
    }
    update_all_gains(draft, left);
    refresh_slot(parent, i);
    return true;
}

int btree_delete(struct draft *draft, struct node **root, struct interval interval)
{
    struct path *const path = &draft->path;

    if (!*root || !locate(draft, *root, &interval))
        return -ENOENT;
    if (path->top == 0 && (*root)->count == 1) {
        draft_drop(draft, *root);
        draft->path_valid = false;
        *root = NULL;
        return 0;
    }
    if (!draft->path_valid && !copy_path(draft, root))
        return -ENOMEM;

    remove_slot(draft->tree->measured, path->node[0], path->index[0]);
    update_gains(draft, path->node[0], path->index[0], path->index[0], interval.bound);

    /* Rebalance on the way up while nodes are too small, and narrow the slots above that. */
    unsigned height = 1;
    for (; height <= path->top && path->node[height - 1]->count < NODE_MIN; height++) {
        const unsigned left = path->index[height] ? path->index[height] - 1 : 0;

        draft->path_valid = false;
        if (!rebalance(draft, path->node[height], left))
            return -ENOMEM;
        update_gains(draft, path->node[height], left, left + 1, interval.bound);
    }
    for (; height <= path->top; height++) {
        narrow_slot(path->node[height], path->index[height], interval);
        update_gains(draft, path->node[height], path->index[height], path->index[height], interval.bound);
    }
    if ((*root)->height && (*root)->count == 1) {
        draft_drop(draft, *root);
        *root = (*root)->slot[0].child;
    }
    return 0;
}
