#include "tree/coverage.h"

static size_t gains_from(const struct node *node, unsigned first)
{
    size_t sum = 0;

    for (unsigned i = first; i < node->count; i++)
        sum += node->gain[i];
    return sum;
}

size_t coverage_of(const struct node *node)
{
    return gains_from(node, 0);
}

static size_t whole_slot(const struct node *node, unsigned i)
{
    return node->height ? coverage_of(node->slot[i].child) : node->bound[i] - node->slot[i].base + 1;
}

/* The bytes above @reach that slot @i covers. */
static size_t slot_above(const struct node *node, unsigned i, uintptr_t reach)
{
    size_t sum = 0;

    if (node->bound[i] <= reach)
        return 0;
    while (node->slot[i].base <= reach) {
        if (node->height == 0)
            return sum + node->bound[i] - reach;
        node = node->slot[i].child;
        for (i = 0; node->bound[i] <= reach;)
            i++;
        /* Later slots were measured from bound[i] or above, so @reach changes nothing for them. */
        sum += gains_from(node, i + 1);
    }
    return sum + whole_slot(node, i);
}

void coverage_update(struct node *node, unsigned first, unsigned last, uintptr_t bound)
{
    uintptr_t reach = 0;

    for (unsigned i = 0; i < node->count; i++) {
        if (i > last && (reach > bound || node->slot[i].base > bound))
            return;
        if (i >= first)
            node->gain[i] = i ? slot_above(node, i, reach) : whole_slot(node, i);
        reach = node->bound[i] > reach ? node->bound[i] : reach;
    }
}
