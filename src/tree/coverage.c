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

static size_t slot_bytes(const struct node *node, unsigned i)
{
    return node->height ? coverage_of(node->slot[i].child) : node->bound[i] - node->slot[i].base + 1;
}

/* How many bytes above @reach slot @i covers. It descends into the one child at each level that may straddle @reach. */
static size_t slot_bytes_above(const struct node *node, unsigned i, uintptr_t reach)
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
        /* The gains of the later slots count only bytes above bound[i], and so above @reach. They hold as they are. */
        sum += gains_from(node, i + 1);
    }
    return sum + slot_bytes(node, i);
}

void coverage_update(struct node *node, unsigned first, unsigned last, uintptr_t bound)
{
    uintptr_t reach = 0;

    for (unsigned i = 0; i < node->count; i++) {
        /* Past the changed slots, stop at the first whose gain cannot depend on bytes up to @bound. */
        if (i > last && (reach > bound || node->slot[i].base > bound))
            return;
        if (i >= first)
            node->gain[i] = i ? slot_bytes_above(node, i, reach) : slot_bytes(node, i);
        reach = MAX(node->bound[i], reach);
    }
}
