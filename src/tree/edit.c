/*
 * Inserting and deleting in a draft.
 *
 * A measured tree is a plain B+-tree. An unmeasured tree buffers its inserts, as a log-structured merge tree does. Its
 * root is a staging leaf, which holds the newest intervals and points to the B+-tree of the rest. An insert thus copies
 * one node instead of a path, and an interval that is deleted soon never reaches the B+-tree.
 */
#include <errno.h>

#include "tree/btree.h"
#include "tree/slots.h"

/* The draft's own copy of the staging leaf, or NULL if memory ran out. */
static struct node *writable_stage(struct draft *draft)
{
    return draft->root = draft->root ? draft_writable(draft, draft->root) : draft_new_node(draft, 0);
}

static bool stage_is_full(const struct draft *draft)
{
    return !draft->tree->measured && draft->root && draft->root->count == NODE_SLOTS;
}

int draft_sweep(struct draft *draft, bool (*is_dead)(const void *value), void *swept[NODE_SLOTS])
{
    unsigned count = 0, done = 0;

    if (!stage_is_full(draft))
        return 0;
    struct node *const stage = writable_stage(draft);
    if (!stage)
        return -ENOMEM;

    /*
     * The first interval always leaves, since the insert needs its slot. Each further one leaves only if three edits
     * still fit: its own move, the insert, and one more of the caller's.
     */
    for (; done < NODE_SLOTS && (done == 0 || draft_can_edit(draft, 3)); done++) {
        const struct interval interval = interval_at(stage, done);

        if (is_dead && is_dead(interval.value))
            swept[count++] = interval.value;
        else if (btree_insert(draft, &stage->older, interval))
            return -ENOMEM;
    }
    stage->count = NODE_SLOTS - done;
    move_slots(false, stage, 0, stage, done, stage->count);
    clear_slots(stage, stage->count, NODE_SLOTS);
    stage->gap_end = 0; /* the moved intervals may lie in the gap */
    draft->size -= count;
    return (int)count;
}

static int stage_insert(struct draft *draft, struct interval interval)
{
    unsigned at;

    if (stage_is_full(draft) && draft_sweep(draft, NULL, NULL) < 0)
        return -ENOMEM;
    struct node *const stage = writable_stage(draft);
    if (!stage)
        return -ENOMEM;
    find_slot(stage, &interval, &at);
    add_slot(false, stage, at, interval);
    return 0;
}

static int stage_delete(struct draft *draft, struct interval interval)
{
    unsigned at;

    if (!draft->root)
        return -ENOENT;
    struct node *older = draft->root->older;
    const bool staged = find_slot(draft->root, &interval, &at);
    const int error = staged ? 0 : btree_delete(draft, &older, interval);
    if (error)
        return error;

    struct node *const stage = writable_stage(draft);
    if (!stage)
        return -ENOMEM;
    if (staged)
        remove_slot(false, stage, at);
    stage->older = older;
    return 0;
}

int draft_insert(struct draft *draft, struct interval interval)
{
    const int error =
        draft->tree->measured ? btree_insert(draft, &draft->root, interval) : stage_insert(draft, interval);

    draft->size += !error;
    return error;
}

int draft_delete(struct draft *draft, struct interval interval)
{
    const int error =
        draft->tree->measured ? btree_delete(draft, &draft->root, interval) : stage_delete(draft, interval);

    draft->size -= !error;
    return error;
}
