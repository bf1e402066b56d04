/*
 * Slabs: objects of one size, from mmap, with no lock.
 *
 * - An object returns to the free list only after a grace period, and is taken from it only inside an SRCU section. So
 *   a thread that has seen an object at the head cannot see it there again, and the list has no ABA problem.
 * - Deferred objects are linked as a free list already, and the first knows the last. The collector thus frees any
 *   number in one step, and never pulls them into its own core's cache, from which a writer would have to fetch them.
 * - Memory stays mapped until the slab is destroyed. So objects are type-stable, as with SLAB_TYPESAFE_BY_RCU, except
 *   that slab_trim() may turn free ones to zeros. An object is all zeros, but for its link, until it is first used.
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

/* Somewhere in every object, where readers do not look. The first object of a deferred list names the last here. */
struct slab_tail {
    struct slab_link *last;
};

struct slab_type {
    size_t size; /* an object is aligned to the greatest power of two that divides this, up to a cache line */
    size_t tail_offset;
    size_t small_pages;                   /* it takes huge pages, which waste memory, only past this many bytes */
    bool type_stable;                     /* free objects may still be read, so ASan must not be told of them */
    bool (*may_zero)(const void *object); /* if set: whether slab_trim() may take this free object's page */
};

struct slab_chunk;

struct slab {
    _Alignas(CACHE_LINE) struct slab_type type;
    _Atomic(struct slab_link *) free;
    _Atomic(struct slab_link *) limbo;   /* deferred objects whose grace period has not begun */
    _Atomic(struct slab_chunk *) chunks; /* newest first */
    _Atomic(struct slab_chunk *) vacant; /* where the search for a vacant page starts */
    _Atomic bool trimming;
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

/* Inside an SRCU section. NULL if memory ran out. */
void *slab_alloc(struct slab *slab);

/* Free @list after a grace period. Inside an SRCU section. Returns its size in bytes, for deferred_account(). */
size_t slab_defer(struct slab *slab, const struct slab_list *list);

/* Give the pages that hold only free objects back to the kernel. Waits for the SRCU readers, so not inside one. */
void slab_trim(struct slab *slab);

/* Visits every object that is allocated, and some free ones. For type-stable slabs; it needs no read section. */
struct slab_cursor {
    struct slab_chunk *chunk;
    size_t page, offset, step;
};

struct slab_cursor slab_walk(struct slab *slab);

/* The next object, or NULL at the end. */
void *slab_next(struct slab_cursor *cursor);

/* The rest is for deferred.c. @slab must be zeroed. Returns 0 or -ENOMEM. */
int slab_init(struct slab *slab, const struct slab_type *type);

/* Unmap every object. */
void slab_destroy(struct slab *slab);

/* The collector's two steps, with a grace period between them. */
struct slab_list slab_take_limbo(struct slab *slab);
void slab_free(struct slab *slab, const struct slab_list *list);

#endif
