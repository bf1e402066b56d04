/*
 * How many distinct bytes a measured tree covers.
 *
 * The reach of a slot is the greatest bound of the slots before it in its node. The slot's gain, gain[i], is how many
 * bytes it covers above its reach. Slots are sorted by base, so any bytes of the slot up to its reach are covered by an
 * earlier slot too. A node therefore covers exactly the sum of its gains.
 *
 * An edit costs O(log^2 n) at worst, however many intervals it overlaps. Sums are modulo 2^64. No node is empty, so a
 * sum of 0 means the whole address space.
 */
#ifndef TREE_COVERAGE_H
#define TREE_COVERAGE_H

#include "tree/node.h"

size_t coverage_of(const struct node *node);

/* Update the gains of @node, whose slots @first to @last changed as an interval that ends at @bound came or went. */
void coverage_update(struct node *node, unsigned first, unsigned last, uintptr_t bound);

#endif
