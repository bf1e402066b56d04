#include "tree/draft.h"

#include <ck_backoff.h>
#include <string.h>

#include "base/os.h"
#include "tree/slots.h"

enum { BACKOFF_MIN = 64, BACKOFF_MAX = 8192 };

int tree_init(struct tree *tree, struct deferred *deferred, bool measured)
{
    const struct slab_type nodes = {
        .size = sizeof(struct node) + (measured ? NODE_SLOTS * sizeof(size_t) : 0),
        .tail_offset = offsetof(struct node, tail),
        /* A cache's hits seldom reach its tree, so there saving memory matters more than saving TLB misses. */
        .huge_pages_from = measured ? 0 : 4 * HUGE_PAGE,
    };

    tree->measured = measured;
    tree->deferred = deferred;
    return deferred_add_slab(deferred, &tree->nodes, &nodes);
}

void draft_open(struct draft *draft, struct tree *tree)
{
    draft->tree = tree;
    draft->deferred = 0;
    draft->backoff = BACKOFF_MIN;
    draft->owned = 0;
    draft->nodes = draft->objects = (struct slab_list){0};
    draft->reader = srcu_read_lock();
    tsan_ignore_begin();
}

void draft_restart(struct draft *draft)
{
    struct node *const root = tree_root(draft->tree);

    draft->base = draft->root = root;
    draft->version = tree_version(root);
    draft->size = tree_size(root);
    draft->used = draft->dropped = 0;
    draft->path_valid = false;
}

/* A node for this attempt, which an earlier attempt left over or else is new. NULL if memory ran out. */
static inline struct node *own_node(struct draft *draft)
{
    if (draft->used == draft->owned) {
        struct node *const fresh = slab_alloc(&draft->tree->nodes);

        if (!fresh)
            return NULL;
        draft->own[draft->owned++] = fresh;
    }

    struct node *const node = draft->own[draft->used++];
    node->version = draft->version;
    return node;
}

struct node *draft_new_node(struct draft *draft, unsigned height)
{
    struct node *const node = own_node(draft);

    if (node) {
        node->height = height;
        node->count = 0;
        node->older = NULL;
        node->gap_end = 0;
        clear_slots(node, 0, NODE_SLOTS);
    }
    return node;
}

struct node *draft_copy(struct draft *draft, struct node *node)
{
    struct node *const copy = own_node(draft);

    if (!copy)
        return NULL;
    copy->height = node->height;
    copy->count = node->count;
    copy->older = node->older;
    copy->gap_base = node->gap_base;
    copy->gap_end = node->gap_end;
    memcpy(copy->bound, node->bound, draft->tree->nodes.type.size - offsetof(struct node, bound));
    draft_drop(draft, node);
    return copy;
}

bool draft_commit(struct draft *draft)
{
    struct node *expected = draft->base;

    if (draft->root == draft->base && draft->used == 0)
        return true;
    if (draft->root)
        draft->root->size = draft->size;
    WEAK_POINT("commit");
    /* Pairs with tree_root(). */
    if (!atomic_compare_exchange_strong_explicit(&draft->tree->root, &expected, draft->root, memory_order_seq_cst,
                                                 memory_order_relaxed)) {
        ck_backoff_eb(&draft->backoff);
        draft->backoff = MIN(draft->backoff, BACKOFF_MAX);
        return false;
    }
    /* The dropped nodes have left the tree. The used ones have joined it, and are no longer the draft's. */
    for (unsigned i = 0; i < draft->dropped; i++)
        slab_list_add(&draft->nodes, &draft->drop[i]->link);
    draft->owned -= draft->used;
    for (unsigned i = 0; i < draft->owned; i++)
        draft->own[i] = draft->own[draft->used + i];
    return true;
}

void draft_close(struct draft *draft)
{
    /* No reader has seen the leftover nodes, but the slab's free list needs a grace period too (ABA). */
    for (unsigned i = 0; i < draft->owned; i++)
        slab_list_add(&draft->nodes, &draft->own[i]->link);
    draft->deferred += slab_defer(&draft->tree->nodes, &draft->nodes);
    if (draft->objects.count)
        draft->deferred += slab_defer(draft->object_slab, &draft->objects);
    tsan_ignore_end();
    srcu_read_unlock(draft->reader);
    deferred_account(draft->tree->deferred, draft->deferred);
}
