#include "rcu/slab.h"

#include <errno.h>

#include "base/os.h"
#include "base/sanitizer.h"

/* The first chunk has small pages, so that a small slab costs only what it touches. Later ones are huge pages. */
#define FIRST_CHUNK ((size_t)1 << 20)

struct slab_chunk {
    _Alignas(CACHE_LINE) struct slab_chunk *older;
    size_t size;
    _Atomic size_t used; /* bytes from the chunk's start; may pass size */
};

static struct slab_chunk *chunk_map(struct slab_chunk *older)
{
    const size_t size = older ? HUGE_PAGE : FIRST_CHUNK;
    struct slab_chunk *const chunk = os_map(size);

    if (chunk) {
        chunk->older = older;
        chunk->size = size;
        atomic_store_explicit(&chunk->used, sizeof(*chunk), memory_order_relaxed);
    }
    return chunk;
}

int slab_init(struct slab *slab, const struct slab_type *type)
{
    struct slab_chunk *const chunk = chunk_map(NULL);

    slab->type = *type;
    atomic_store_explicit(&slab->chunks, chunk, memory_order_relaxed);
    return chunk ? 0 : -ENOMEM;
}

void slab_destroy(struct slab *slab)
{
    struct slab_chunk *chunk = atomic_load_explicit(&slab->chunks, memory_order_relaxed);

    while (chunk) {
        struct slab_chunk *const older = chunk->older;

        ASAN_UNPOISON(chunk, chunk->size);
        os_unmap(chunk, chunk->size);
        chunk = older;
    }
}

static NOINLINE void *carve(struct slab *slab)
{
    for (;;) {
        /* Pairs with the exchange below, which publishes a chunk's header. */
        struct slab_chunk *chunk = atomic_load_explicit(&slab->chunks, memory_order_acquire);
        const size_t offset = atomic_fetch_add_explicit(&chunk->used, slab->type.size, memory_order_relaxed);

        if (offset + slab->type.size <= chunk->size)
            return (char *)chunk + offset;
        struct slab_chunk *const fresh = chunk_map(chunk);
        if (!fresh)
            return NULL;
        if (!atomic_compare_exchange_strong_explicit(&slab->chunks, &chunk, fresh, memory_order_release,
                                                     memory_order_relaxed))
            os_unmap(fresh, fresh->size);
    }
}

void *slab_alloc(struct slab *slab)
{
    if (OUT_OF_MEMORY())
        return NULL;

    /* Pairs with slab_free(): the object's link is set, and its readers are gone. seq_cst for guests (see read.h). */
    struct slab_link *object = atomic_load_explicit(&slab->free, memory_order_seq_cst);

    while (object) {
        struct slab_link *const next = atomic_load_explicit(&object->next, memory_order_relaxed);

        WEAK_POINT("slab-pop");
        if (atomic_compare_exchange_weak_explicit(&slab->free, &object, next, memory_order_seq_cst,
                                                  memory_order_seq_cst)) {
            /* It has sat out a grace period, so it is cold. */
            for (size_t offset = 0; next && offset < slab->type.size; offset += CACHE_LINE)
                __builtin_prefetch((const char *)next + offset, 1);
            ASAN_UNPOISON(object, slab->type.size);
            return object;
        }
    }
    return carve(slab);
}

static struct slab_tail *tail_of(const struct slab *slab, struct slab_link *object)
{
    return (struct slab_tail *)((char *)object + slab->type.tail_offset);
}

size_t slab_defer(struct slab *slab, const struct slab_list *list)
{
    if (!list->count)
        return 0;

    /* Pairs with itself and with slab_take_limbo(). The read section keeps the head from being reused. */
    struct slab_link *head = atomic_load_explicit(&slab->limbo, memory_order_seq_cst);
    do {
        atomic_store_explicit(&list->last->next, head, memory_order_relaxed);
        tail_of(slab, list->first)->last = head ? tail_of(slab, head)->last : list->last;
    } while (!atomic_compare_exchange_weak_explicit(&slab->limbo, &head, list->first, memory_order_seq_cst,
                                                    memory_order_seq_cst));
    return list->count * slab->type.size;
}

struct slab_list slab_take_limbo(struct slab *slab)
{
    /* Pairs with slab_defer(). */
    struct slab_link *const first = atomic_exchange_explicit(&slab->limbo, NULL, memory_order_seq_cst);

    return (struct slab_list){.first = first, .last = first ? tail_of(slab, first)->last : NULL};
}

void slab_free(struct slab *slab, const struct slab_list *list)
{
    if (!list->first)
        return;
    if (ASAN_ENABLED && !slab->type.type_stable)
        for (struct slab_link *each = list->first; each; each = atomic_load_explicit(&each->next, memory_order_relaxed))
            ASAN_POISON(each + 1, slab->type.size - sizeof(*each));

    struct slab_link *head = atomic_load_explicit(&slab->free, memory_order_relaxed);
    do {
        atomic_store_explicit(&list->last->next, head, memory_order_relaxed);
        /* Pairs with slab_alloc(). */
    } while (!atomic_compare_exchange_weak_explicit(&slab->free, &head, list->first, memory_order_release,
                                                    memory_order_relaxed));
}

struct slab_cursor slab_walk(struct slab *slab)
{
    /* Pairs with the exchange in carve(). */
    return (struct slab_cursor){atomic_load_explicit(&slab->chunks, memory_order_acquire), sizeof(struct slab_chunk),
                                slab->type.size};
}

void *slab_next(struct slab_cursor *cursor)
{
    for (; cursor->chunk; cursor->chunk = cursor->chunk->older, cursor->offset = sizeof(struct slab_chunk)) {
        const size_t end = cursor->offset + cursor->step;

        if (end <= cursor->chunk->size && end <= atomic_load_explicit(&cursor->chunk->used, memory_order_relaxed)) {
            cursor->offset = end;
            return (char *)cursor->chunk + end - cursor->step;
        }
    }
    return NULL;
}
