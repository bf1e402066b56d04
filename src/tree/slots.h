/* Searching and changing the slots of one node. With @measured, each slot's gain (coverage.h) moves with it. */
#ifndef TREE_SLOTS_H
#define TREE_SLOTS_H

#include <string.h>

#include "tree/node.h"

/* Compare the first interval under slot @i with @key, which has the same base. Negative if @key comes later. */
static inline int compare_tied(const struct node *node, size_t i, const struct interval *key)
{
    for (; node->height; i = 0)
        node = node->slot[i].child;
    if (node->bound[i] != key->bound)
        return node->bound[i] > key->bound ? -1 : 1;

    const uintptr_t have = (uintptr_t)node->slot[i].value, want = (uintptr_t)key->value;
    return (have > want) - (have < want);
}

/* How many slots have a base below @base. It counts groups of four and then slots, with no branch to mispredict. */
static inline size_t slots_below(const struct node *node, uintptr_t base)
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

/* Set *@at to the first slot whose first interval is not before @key, and return whether that interval is @key. */
static ALWAYS_INLINE bool find_slot(const struct node *node, const struct interval *key, unsigned *at)
{
    size_t i = slots_below(node, key->base);
    int order = 1;

    while (i < node->count && node->slot[i].base == key->base && (order = compare_tied(node, i, key)) < 0)
        i++;
    *at = (unsigned)i;
    return order == 0;
}

static ALWAYS_INLINE struct interval interval_at(const struct node *leaf, unsigned i)
{
    return (struct interval){leaf->slot[i].base, leaf->bound[i], leaf->slot[i].value};
}

/* For an inner node, content.value is the child. */
static inline void set_slot(struct node *node, unsigned i, struct interval content)
{
    node->bound[i] = content.bound;
    node->slot[i].base = content.base;
    node->slot[i].value = content.value;
}

static inline void clear_slots(struct node *node, unsigned first, unsigned end)
{
    for (unsigned i = first; i < end; i++)
        node->slot[i].base = UINTPTR_MAX;
}

static inline void move_slots(bool measured, struct node *to, unsigned at, const struct node *from, unsigned first,
                              unsigned count)
{
    if (!count)
        return;
    memmove(&to->bound[at], &from->bound[first], count * sizeof(to->bound[0]));
    memmove(&to->slot[at], &from->slot[first], count * sizeof(to->slot[0]));
    if (measured)
        memmove(&to->gain[at], &from->gain[first], count * sizeof(to->gain[0]));
}

static inline void add_slot(bool measured, struct node *node, unsigned at, struct interval content)
{
    move_slots(measured, node, at + 1, node, at, node->count - at);
    node->count++;
    set_slot(node, at, content);
}

static inline void remove_slot(bool measured, struct node *node, unsigned at)
{
    node->count--;
    move_slots(measured, node, at, node, at + 1, node->count - at);
    clear_slots(node, node->count, node->count + 1);
}

#endif
