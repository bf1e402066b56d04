/*
 * Slabs: a lock-free allocator for objects of one size, on mmap.
 *
 * - The free list is a Treiber stack. A pop runs inside an SRCU section, and an object returns to the stack only after
 *   a grace period. So an object cannot leave and come back during another thread's pop: there is no ABA problem.
 * - Objects that wait for a grace period are on the limbo list, whose first object points to its last. The collector
 *   thus splices the whole list onto the free list in one step. Walking the list would pull each object into the
 *   collector's CPU cache, from which a writer would have to fetch it back.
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

/*
 * The first member of every object. While the object is allocated its owner may use the link, but only with atomic
 * accesses, as a pop that is about to lose its race may still read it.
 */
struct slab_link {
    _Atomic(void *) next;
};

/* A member of every object, which readers must not use. In the first object of the limbo list it points to the last. */
struct slab_tail {
    struct slab_link *last;
};

struct slab_type {
    size_t size; /* an object is aligned to the greatest power of two that divides this, up to a cache line */
    size_t tail_offset;
    size_t huge_pages_from;               /* use huge pages, which waste memory, only once the slab is this large */
    bool type_stable;                     /* free objects may still be read, so they are not poisoned for ASan */
    bool (*may_zero)(const void *object); /* optional: false keeps slab_trim() from dropping this free object's page */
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

/* Allocate an object, or return NULL if memory ran out. Call it inside an SRCU section. */
void *slab_alloc(struct slab *slab);

/*
 * Queue @list, to be freed after a grace period. Call it inside an SRCU section. Returns the bytes for
 * deferred_account().
 */
size_t slab_defer(struct slab *slab, const struct slab_list *list);

/* Give the pages that hold only free objects back to the kernel. Must not be called inside an SRCU section. */
void slab_trim(struct slab *slab);

/* An iterator over all allocated objects and some free ones. For type-stable slabs; it needs no read section. */
struct slab_cursor {
    struct slab_chunk *chunk;
    size_t page, offset, step;
};

struct slab_cursor slab_walk(struct slab *slab);

/* The next object, or NULL at the end. */
void *slab_next(struct slab_cursor *cursor);

/* The rest is for deferred.c. */

/* Set up the zeroed @slab. Returns 0 or -ENOMEM. */
int slab_init(struct slab *slab, const struct slab_type *type);

/* Unmap every object. */
void slab_destroy(struct slab *slab);

/* The collector's two steps: empty the limbo list, and after a grace period put its objects on the free list. */
struct slab_list slab_take_limbo(struct slab *slab);
void slab_free(struct slab *slab, const struct slab_list *list);

#endif
