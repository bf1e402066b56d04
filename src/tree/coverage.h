/*
 * How many distinct bytes a measured tree covers.
 *
 * gain[i] is how many bytes slot i covers above the greatest bound of the slots before it in its node. As slots are
 * sorted by base, those are exactly the bytes that it adds, so a node covers the sum of its gains. An edit costs
 * O(log^2 n) at worst, however many intervals it overlaps. Sums are modulo 2^64: in a node, 0 means every address.
 */
#ifndef TREE_COVERAGE_H
#define TREE_COVERAGE_H

#include "tree/node.h"

size_t coverage_of(const struct node *node);

/* Mend the gains of @node after an interval that ends at @bound came or went, changing slots @first to @last. */
void coverage_update(struct node *node, unsigned first, unsigned last, uintptr_t bound);

#endif
