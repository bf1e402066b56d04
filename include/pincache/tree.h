/*
 * An RCU interval tree. Readers never block. Writers are lock-free: they copy a path and swap the root.
 *
 * An interval is [base, bound], where bound is its last byte, and has a value. Intervals may overlap, nest or be equal.
 * They are ordered by ascending base, then descending bound, then ascending value. All calls on a tree may run
 * concurrently, except destroy.
 *
 * Calls return 0, a count or a negative errno, and leave their outputs alone on failure. A NULL argument, a size of
 * zero or a range that wraps is -EINVAL; address 0 and a NULL value are fine.
 */
#ifndef PINCACHE_TREE_H
#define PINCACHE_TREE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct pincache_tree;

/**
 * Make an empty tree.
 *
 * @retire, which may be NULL, is called once with the value of each deleted interval, when no read section can still
 * see it. It runs on the library's collector thread or inside clean or destroy, outside any lock or read section. It
 * may find, insert and delete, and may create and destroy other trees.
 *
 * Return: 0, -EINVAL, -ENOMEM, -EAGAIN if the collector thread cannot start, or -ENOSYS before Linux 4.14.
 */
int pincache_tree_create(void (*retire)(void *value, void *context), void *context, struct pincache_tree **tree);

/**
 * Retire every interval that is left and free the tree. NULL is fine. The collector thread ends with the last tree or
 * cache.
 *
 * Waits for a grace period. Inside a read section or the tree's own @retire the wait would deadlock, so there the call
 * warns on stderr and does nothing.
 */
void pincache_tree_destroy(struct pincache_tree *tree);

/**
 * Add [base, bound] with @value. A non-zero @limit caps the distinct bytes that the tree covers afterwards.
 *
 * Takes no lock. While the collector thread is behind with freeing old nodes, writers pause: for about a millisecond,
 * or up to a tenth of a second if there are dozens of them. A failure changes nothing.
 *
 * Return: 0, -EEXIST if the tree has this base, bound and value already, -EAGAIN if the tree would be over @limit,
 * -ENOMEM if the interval alone is over @limit or memory ran out, or -EINVAL.
 */
int pincache_tree_insert(struct pincache_tree *tree, uintptr_t base, uintptr_t bound, void *value, size_t limit);

/**
 * Remove the interval with exactly this base, bound and value, and retire the value after a grace period.
 *
 * Takes no lock, but may pause as pincache_tree_insert() does.
 *
 * Return: 0, -ENOENT, -ENOMEM or -EINVAL.
 */
int pincache_tree_delete(struct pincache_tree *tree, uintptr_t base, uintptr_t bound, void *value);

/**
 * Find the first interval that covers all of [addr, addr + size). Never blocks.
 *
 * Call it inside pincache_read_lock() to keep the value from being retired while you use it.
 *
 * Return: 0, -ENOENT or -EINVAL.
 */
int pincache_tree_find(struct pincache_tree *tree, uintptr_t addr, size_t size, void **value);

/**
 * Store the values of the first @max intervals that share a byte with [addr, addr + size). Never blocks.
 *
 * Return: how many were stored, or -EINVAL.
 */
int pincache_tree_find_all(struct pincache_tree *tree, uintptr_t addr, size_t size, void **values, int max);

/**
 * Call @visit, in order, for each interval that overlaps [addr, addr + size). Without @partial_ok, call it only for
 * those that cover the whole range.
 *
 * @visit runs in a read section and may find, insert and delete anything. The walk sees one snapshot of the tree, and
 * so none of those changes.
 *
 * Return: the first non-zero result of @visit, which ends the walk; else 0; or -EINVAL.
 */
int pincache_tree_iterate(struct pincache_tree *tree, uintptr_t addr, size_t size, bool partial_ok,
                          int (*visit)(uintptr_t base, uintptr_t bound, void *value, void *context), void *context);

/** How many intervals there are; 0 for NULL. Never blocks. */
size_t pincache_tree_size(struct pincache_tree *tree);

/** How many distinct bytes the intervals cover, saturating at SIZE_MAX; 0 for NULL. Never blocks. */
size_t pincache_tree_covered_bytes(struct pincache_tree *tree);

/**
 * Print @message, unless it is NULL, and then one line for each interval that overlaps [addr, addr + size).
 *
 * It copies the intervals from one snapshot and leaves its read section before it prints, so a slow @out delays no
 * grace period.
 *
 * Return: 0, -EIO if @out could not be written, -ENOMEM or -EINVAL.
 */
int pincache_tree_dump_range(struct pincache_tree *tree, uintptr_t addr, size_t size, const char *message, FILE *out);

/**
 * Wait for a grace period, and until everything deleted before this call has been retired.
 *
 * Then it gives the tree's free pages back to the kernel.
 *
 * Return: 0, -EDEADLK inside a read section or the tree's own @retire, or -EINVAL.
 */
int pincache_tree_clean(struct pincache_tree *tree);

/**
 * Open a read section: a value found inside, in any tree, is not retired before the matching unlock.
 *
 * Sections nest. Only a thread's first section takes a lock. Keep them short: no deleted memory is reused while one is
 * open.
 */
void pincache_read_lock(void);

/** Close this thread's innermost read section. Does nothing if there is none. */
void pincache_read_unlock(void);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
