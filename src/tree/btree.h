/* B+-tree insert and delete, inside a draft. *@root is NULL for an empty tree. A draft may edit only one B+-tree. */
#ifndef TREE_BTREE_H
#define TREE_BTREE_H

#include "tree/draft.h"

/* Return 0, -EEXIST, -ENOENT or -ENOMEM, as draft_insert() and draft_delete() do. */
int btree_insert(struct draft *draft, struct node **root, struct interval interval);
int btree_delete(struct draft *draft, struct node **root, struct interval interval);

#endif
