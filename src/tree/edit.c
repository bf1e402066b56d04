/* Inserting and deleting in a draft: the B+-tree algorithms. They keep the invariants of node.h. */
#include <errno.h>
#include <string.h>

#include "tree/coverage.h"
#include "tree/draft.h"

/* Neighbours with no more than this between them become one. Below NODE_SLOTS, or it would split again at once. */
enum { MERGE_LIMIT = 12 };

/* Compares the first interval under slot @i with @key, given that their bases are equal. */
static int compare_tied(const struct node *node, size_t i, const struct interval *key)
{
    for (; node->height; i = 0)
        node = node->slot[i].child;
    if (node->bound[i] != key->bound)
        return node->bound[i] > key->bound ? -1 : 1;

    const uintptr_t have = (uintptr_t)node->slot[i].value, want = (uintptr_t)key->value;
    return (have > want) - (have < want);
}

/* How many slots have a lower base. Two rounds of counting, with no branch to mispredict. */
static size_t slots_below(const struct node *node, uintptr_t base)
{
    size_t quarter = 0, count = 0;

#pragma GCC unroll 3
    for (size_t i = 3; i < NODE_SLOTS - 1; i += 4)
        quarter += node->slot[i].base < base;
    const struct slot *const four = &node->slot[4 * quarter];
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; i++)
        count += four[i].base < base;
    return 4 * quarter + count;
}

/* Fill @path with where @key is or belongs, and return whether it is there. */
static bool locate(struct node *node, const struct interval *key, struct path *path)
{
    path->top = node->height;
    for (size_t height = node->height;; height--) {
        size_t i = slots_below(node, key->base);
        int order = 1;

        while (i < node->count && node->slot[i].base == key->base && (order = compare_tied(node, i, key)) < 0)
            i++;
        /* Slot i is the first that does not start before the key, so an inner node has it there or just before. */
        i -= height && order != 0 && i > 0;
        path->node[height] = node;
        path->index[height] = (unsigned)i;
        if (height == 0)
            return order == 0;
        node = node->slot[i].child;
    }
}

static struct node *writable_child(struct draft *draft, struct node *parent, unsigned i)
{
    return parent->slot[i].child = draft_writable(draft, parent->slot[i].child);
}

static bool copy_path(struct draft *draft, struct path *path)
{
    struct node *node = draft->root = draft_writable(draft, draft->root);

    for (unsigned height = path->top; node; height--) {
        path->node[height] = node;
        if (height == 0)
            return true;
        node = writable_child(draft, node, path->index[height]);
    }
    return false;
}

/* What a parent's slot says of @node. */
static struct interval summary(struct node *node)
{
    uintptr_t bound = node->bound[0];

    for (unsigned i = 1; i < node->count; i++)
        bound = node->bound[i] > bound ? node->bound[i] : bound;
    return (struct interval){node->slot[0].base, bound, node};
}

static void set_slot(struct node *node, unsigned i, struct interval content)
{
    node->bound[i] = content.bound;
    node->slot[i].base = content.base;
    node->slot[i].value = content.value;
}

static void refresh_slot(struct node *node, unsigned i)
{
    set_slot(node, i, summary(node->slot[i].child));
}

/* The same as refresh_slot(), when @added is all that changed beneath it. */
static void widen_slot(struct node *node, unsigned i, struct interval added)
{
    node->slot[i].base = added.base < node->slot[i].base ? added.base : node->slot[i].base;
    node->bound[i] = added.bound > node->bound[i] ? added.bound : node->bound[i];
}

/* Likewise, when @removed is all that changed. */
static void narrow_slot(struct node *node, unsigned i, struct interval removed)
{
    if (removed.bound == node->bound[i])
        refresh_slot(node, i);
    else
        node->slot[i].base = node->slot[i].child->slot[0].base;
}

static inline void move_slots(const struct draft *draft, struct node *to, unsigned at, const struct node *from,
                              unsigned first, unsigned count)
{
    if (!count)
        return;
    memmove(&to->bound[at], &from->bound[first], count * sizeof(to->bound[0]));
    memmove(&to->slot[at], &from->slot[first], count * sizeof(to->slot[0]));
    if (draft->tree->measured)
        memmove(&to->gain[at], &from->gain[first], count * sizeof(to->gain[0]));
}

static inline void add_slot(const struct draft *draft, struct node *node, unsigned at, struct interval content)
{
    move_slots(draft, node, at + 1, node, at, node->count - at);
    node->count++;
    set_slot(node, at, content);
}

static inline void remove_slot(const struct draft *draft, struct node *node, unsigned at)
{
    node->count--;
    move_slots(draft, node, at, node, at + 1, node->count - at);
    node_clear_slots(node, node->count, node->count + 1);
}

/* Move slots between neighbours until @left has @keep. */
static void share(const struct draft *draft, struct node *left, struct node *right, unsigned keep)
{
    const unsigned total = left->count + right->count;

    if (keep > left->count) {
        const unsigned moved = keep - left->count;

        move_slots(draft, left, left->count, right, 0, moved);
        move_slots(draft, right, 0, right, moved, right->count - moved);
        node_clear_slots(right, right->count - moved, right->count);
    } else {
        const unsigned moved = left->count - keep;

        move_slots(draft, right, moved, right, 0, right->count);
        move_slots(draft, right, 0, left, keep, moved);
        node_clear_slots(left, keep, left->count);
    }
    left->count = keep;
    right->count = total - keep;
}

static void measure(const struct draft *draft, struct node *node, unsigned first, unsigned last, uintptr_t bound)
{
    if (draft->tree->measured)
        coverage_update(node, first, last, bound);
}

static void measure_all(const struct draft *draft, struct node *node)
{
    measure(draft, node, 0, NODE_SLOTS, 0);
}

/* Add @content to a full node. Returns the new right half, or NULL. */
static struct node *split(struct draft *draft, struct node *left, unsigned at, struct interval content)
{
    struct node *const right = draft_new_node(draft, left->height);
    /* Addresses tend to arrive in order, up or down. Splitting near the growing end leaves fuller nodes behind. */
    const unsigned keep = at == NODE_SLOTS ? NODE_SLOTS - NODE_MIN + 1 : at <= 1 ? NODE_MIN - 1 : NODE_SLOTS / 2;

    if (!right)
        return NULL;
    share(draft, left, right, keep);
    if (at <= keep)
        add_slot(draft, left, at, content);
    else
        add_slot(draft, right, at - keep, content);
    measure_all(draft, left);
    measure_all(draft, right);
    return right;
}

/* Put a new root above the old one, if any, with @last as its last slot. */
static int grow(struct draft *draft, struct interval last)
{
    struct node *const below = draft->root;
    struct node *const root = draft_new_node(draft, below ? below->height + 1 : 0);

    if (!root)
        return -ENOMEM;
    if (below)
        add_slot(draft, root, 0, summary(below));
    add_slot(draft, root, root->count, last);
    measure_all(draft, root);
    draft->root = root;
    return 0;
}

int draft_insert(struct draft *draft, struct interval interval)
{
    struct interval carried = interval; /* the slot that the next level up must take */
    bool carrying = true;
    struct path path;

    draft->path_holds = false;
    if (draft->root && locate(draft->root, &interval, &path))
        return -EEXIST;
    draft->size++;
    if (!draft->root)
        return grow(draft, interval);
    if (!copy_path(draft, &path))
        return -ENOMEM;

    for (unsigned height = 0; height <= path.top; height++) {
        struct node *const node = path.node[height];
        const unsigned i = path.index[height];
        const unsigned at = height && carrying ? i + 1 : i;

        if (height && carrying)
            refresh_slot(node, i);
        else if (height)
            widen_slot(node, i, interval);
        if (carrying && node->count == NODE_SLOTS) {
            struct node *const right = split(draft, node, at, carried);

            if (!right)
                return -ENOMEM;
            carried = summary(right);
            continue;
        }
        if (carrying)
            add_slot(draft, node, at, carried);
        carrying = false;
        measure(draft, node, i, at, interval.bound);
    }
    return carrying ? grow(draft, carried) : 0;
}

/* Children @i and @i + 1 of @parent are neighbours, and one has too few slots. */
static bool rebalance(struct draft *draft, struct node *parent, unsigned i)
{
    struct node *const left = writable_child(draft, parent, i);
    struct node *const right = writable_child(draft, parent, i + 1);

    if (!left || !right)
        return false;
    const unsigned total = left->count + right->count;
    if (total <= MERGE_LIMIT) {
        share(draft, left, right, total);
        remove_slot(draft, parent, i + 1);
        draft_drop(draft, right);
    } else {
        share(draft, left, right, total / 2);
        measure_all(draft, right);
        refresh_slot(parent, i + 1);
    }
    measure_all(draft, left);
    refresh_slot(parent, i);
    return true;
}

/* A batch of deletes tends to go through one leaf after another. If @key is in the last one's, point the path at it. */
static bool in_last_leaf(struct draft *draft, const struct interval *key)
{
    const struct node *const leaf = draft->path.node[0];

    for (unsigned i = 0; i < leaf->count && leaf->slot[i].base <= key->base; i++) {
        if (leaf->slot[i].base == key->base && compare_tied(leaf, i, key) == 0) {
            draft->path.index[0] = i;
            return true;
        }
    }
    return false;
}

int draft_delete(struct draft *draft, struct interval interval)
{
    struct path *const path = &draft->path;

    if (!draft->path_holds || !in_last_leaf(draft, &interval)) {
        draft->path_holds = false;
        if (!draft->root || !locate(draft->root, &interval, path))
            return -ENOENT;
        if (draft->size > 1 && !copy_path(draft, path))
            return -ENOMEM;
    }
    draft->path_holds = --draft->size != 0;
    if (draft->size == 0) {
        draft_drop(draft, draft->root);
        draft->root = NULL;
        return 0;
    }

    remove_slot(draft, path->node[0], path->index[0]);
    measure(draft, path->node[0], path->index[0], path->index[0], interval.bound);
    for (unsigned height = 1; height <= path->top; height++) {
        struct node *const node = path->node[height];
        unsigned first = path->index[height], last = first;

        if (path->node[height - 1]->count >= NODE_MIN) {
            narrow_slot(node, first, interval);
        } else {
            first = first ? first - 1 : 0;
            last = first + 1;
            draft->path_holds = false;
            if (!rebalance(draft, node, first))
                return -ENOMEM;
        }
        measure(draft, node, first, last, interval.bound);
    }
    if (draft->root->height && draft->root->count == 1) {
        draft_drop(draft, draft->root);
        draft->root = draft->root->slot[0].child;
    }
    return 0;
}
