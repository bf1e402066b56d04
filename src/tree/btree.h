/* The B+-tree algorithms, inside a draft. A draft edits one B+-tree, whose root is *@root: NULL if it is empty. */
#ifndef TREE_BTREE_H
#define TREE_BTREE_H

#include "tree/draft.h"

/* Return 0, -ENOMEM, or with nothing changed -EEXIST and -ENOENT. */
int btree_insert(struct draft *draft, struct node **root, struct interval interval);
int btree_delete(struct draft *draft, struct node **root, struct interval interval);

#endif
