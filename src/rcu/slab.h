/*
 * Slabs: objects of one size, from mmap, with no lock.
 *
 * An object returns to the free list only after a grace period, and is taken from it only inside a read section. So an
 * allocator that has seen an object at the head cannot see it there again, and the list has no ABA problem.
 *
 * Memory stays mapped until the slab is destroyed, and a new object is all zeros the first time.
 */
#ifndef RCU_SLAB_H
#define RCU_SLAB_H

#include <ck_stack.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "common/compiler.h"

/* The first member of every object. While the object is allocated, its owner may use it, with atomic accesses only. */
struct slab_link {
    _Atomic(void *) next;
};

struct slab_type {
    size_t size;
    size_t limbo_offset; /* of a ck_stack_entry_t that readers do not look at */
    bool type_stable;    /* free objects may still be read */
    /* Optional: runs for each deferred object after its grace period, with no lock held. */
    void (*finish)(void *object, void *context);
    void *context;
};

struct slab_chunk;

struct slab {
    _Alignas(CACHE_LINE) struct slab_type type;
    _Atomic(struct slab_chunk *) chunks; /* newest first */
    _Alignas(CACHE_LINE) _Atomic(struct slab_link *) free;
    ck_stack_t limbo; /* deferred objects whose grace period has not begun */
};

/* @slab must be zeroed. Returns 0 or -ENOMEM. */
int slab_init(struct slab *slab, const struct slab_type *type);

/* Unmap every object. A slab that is still all zeros is fine. */
void slab_destroy(struct slab *slab);

/* Inside a read section. NULL if memory ran out. */
void *slab_alloc(struct slab *slab);

/*
 * Free @object after a grace period. Tell the arena afterwards.
 *
 * Inside a read section: the collector's grace period then orders the push as well, which is how TSan, blind to ck's
 * assembly, knows of it.
 */
static inline void slab_defer(struct slab *slab, void *object)
{
    ck_stack_push_upmc(&slab->limbo, (ck_stack_entry_t *)((char *)object + slab->type.limbo_offset));
}

/* The collector's two steps, with a grace period between them. */
ck_stack_entry_t *slab_take_limbo(struct slab *slab);
void slab_recycle(struct slab *slab, ck_stack_entry_t *batch);

/* Visits every object that was ever allocated, free ones too. For type-stable slabs. */
struct slab_cursor {
    struct slab_chunk *chunk;
    size_t offset, step;
};

struct slab_cursor slab_walk(struct slab *slab);
void *slab_next(struct slab_cursor *cursor);

#endif
