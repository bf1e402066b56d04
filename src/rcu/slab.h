/*
 * Slabs: objects of one size, from mmap, with no lock.
 *
 * An object returns to the free list only after a grace period, and is taken from it only inside a read section. So an
 * allocator that has seen an object at the head cannot see it there again, and the list has no ABA problem.
 *
 * Deferred objects are linked as a free list already, and the first knows the last. The collector thus frees any number
 * in one step, and never pulls them into its own core's cache, from which the next writer would have to fetch them.
 *
 * Memory stays mapped until the slab is destroyed, and a new object is all zeros the first time.
 */
#ifndef RCU_SLAB_H
#define RCU_SLAB_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "base/compiler.h"
#include "base/torture.h"

/* The first member of every object. While the object is allocated, its owner may use it, with atomic accesses only. */
struct slab_link {
    _Atomic(void *) next;
};

/* Somewhere in every object, where readers do not look: in the first of a deferred list, its last. */
struct slab_tail {
    struct slab_link *last;
};

struct slab_type {
    size_t size;
    size_t tail_offset;
    bool type_stable; /* free objects may still be read */
};

struct slab_chunk;

struct slab {
    _Alignas(CACHE_LINE) struct slab_type type;
    _Atomic(struct slab_chunk *) chunks; /* newest first */
    _Atomic(struct slab_link *) free;
    _Atomic(struct slab_link *) limbo; /* deferred objects whose grace period has not begun */
};

/* Objects on their way to slab_defer(). Starts as zeros. */
struct slab_list {
    struct slab_link *first, *last;
    size_t count;
};

static inline void slab_list_add(struct slab_list *list, struct slab_link *object)
{
    atomic_store_explicit(&object->next, list->first, memory_order_relaxed);
    list->first = object;
    if (list->count++ == 0)
        list->last = object;
}

/* @slab must be zeroed. Returns 0 or -ENOMEM. */
int slab_init(struct slab *slab, const struct slab_type *type);

/* Unmap every object. A slab that is still all zeros is fine. */
void slab_destroy(struct slab *slab);

/* Inside a read section. NULL if memory ran out. */
void *slab_alloc(struct slab *slab);

/* Free @list after a grace period. Inside a read section. Returns its size in bytes, to be told to the arena. */
size_t slab_defer(struct slab *slab, const struct slab_list *list);

/* The collector's two steps, with a grace period between them. */
struct slab_list slab_take_limbo(struct slab *slab);
void slab_free(struct slab *slab, const struct slab_list *list);

/* Visits every object that was ever allocated, free ones too. For type-stable slabs. */
struct slab_cursor {
    struct slab_chunk *chunk;
    size_t offset, step;
};

struct slab_cursor slab_walk(struct slab *slab);
void *slab_next(struct slab_cursor *cursor);

#endif
