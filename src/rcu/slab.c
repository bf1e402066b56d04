/*
 * A slab is a list of chunks, and a chunk is a run of pages that hold objects.
 *
 * A page starts out vacant: it has no objects and costs no memory. When the free list is empty, slab_alloc() takes one
 * vacant page and divides it into objects. slab_trim() makes a page vacant again if all its objects are free.
 */
#include "rcu/slab.h"

#include <errno.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/bitmap.h"
#include "base/os.h"
#include "base/sanitizer.h"
#include "rcu/srcu.h"

/* Each chunk is twice as large as the last, up to half a huge page, and from type.huge_pages_from up to a whole one. */
#define FIRST_CHUNK ((size_t)256 << 10)
#define MOST_PAGES (HUGE_PAGE / 4096)

struct slab_chunk {
    struct slab_chunk *older;
    char *memory;
    size_t pages;
    size_t total;                                     /* the bytes of this chunk and the older ones */
    _Atomic uint64_t taken[BITMAP_WORDS(MOST_PAGES)]; /* the pages that are not vacant, and the numbers past `pages` */
    bool unused[MOST_PAGES];                          /* during slab_trim(): the pages that are to become vacant */
};

/* The start of a page that is not vacant. The objects follow. */
struct slab_page {
    _Alignas(CACHE_LINE) struct slab_chunk *chunk;
    size_t free; /* during slab_trim(): how many of the page's objects are free and may be zeroed; otherwise 0 */
};

static size_t page_size;

__attribute__((constructor(101))) static void learn_page_size(void)
{
    page_size = (size_t)sysconf(_SC_PAGESIZE);
}

static struct slab_page *page_at(struct slab_chunk *chunk, size_t index)
{
    return (struct slab_page *)(chunk->memory + index * page_size);
}

static struct slab_page *page_of(const struct slab_link *object)
{
    return (struct slab_page *)((uintptr_t)object & -page_size);
}

static struct slab_link *next_of(const struct slab_link *object)
{
    return atomic_load_explicit(&object->next, memory_order_relaxed);
}

/* Memory that mlockall(MCL_FUTURE) leaves unlocked, so that it costs no memlock and its pages can be dropped. */
static void *map_unlocked(size_t size)
{
    if (size < HUGE_PAGE)
        return os_reserve(size);

    void *const huge = os_map(size);
    if (huge)
        munlock(huge, size);
    return huge;
}

/*
 * Map the chunk that follows @older. All the threads that find the slab full do this at once, and all but one then
 * unmap their chunk. The header is a separate mapping so that those touch no huge page: if each faulted one in,
 * hundreds of threads would fill a gigabyte.
 */
static struct slab_chunk *chunk_map(const struct slab_type *type, struct slab_chunk *older)
{
    const size_t before = older ? older->total : 0, most = before < type->huge_pages_from ? HUGE_PAGE / 2 : HUGE_PAGE;
    const size_t size = older ? MIN(2 * older->pages * page_size, most) : FIRST_CHUNK;

    /* TSan counts mmap as a write, and would report a race with the program's later reads of an object in the chunk. */
    tsan_ignore_begin();
    struct slab_chunk *const chunk = os_map(sizeof(*chunk));
    char *const memory = chunk ? map_unlocked(size) : NULL;
    tsan_ignore_end();
    if (!memory) {
        if (chunk)
            os_unmap(chunk, sizeof(*chunk));
        return NULL;
    }
    lsan_add_root(memory, size);
    chunk->older = older;
    chunk->total = before + size;
    chunk->memory = memory;
    chunk->pages = size / page_size;
    /* The numbers past the last page start out taken. No other thread can see the chunk yet. */
    for (size_t word = chunk->pages / 64, first = chunk->pages % 64; word < ARRAY_SIZE(chunk->taken); word++, first = 0)
        atomic_store_explicit(&chunk->taken[word], UINT64_MAX << first, memory_order_relaxed);
    return chunk;
}

static void chunk_unmap(struct slab_chunk *chunk)
{
    const size_t size = chunk->pages * page_size;

    if (ASAN_BUILD)
        asan_unpoison(chunk->memory, size);
    lsan_remove_root(chunk->memory, size);
    os_unmap(chunk->memory, size);
    os_unmap(chunk, sizeof(*chunk));
}

int slab_init(struct slab *slab, const struct slab_type *type)
{
    struct slab_chunk *const chunk = chunk_map(type, NULL);

    slab->type = *type;
    atomic_store_explicit(&slab->chunks, chunk, memory_order_relaxed);
    atomic_store_explicit(&slab->vacant, chunk, memory_order_relaxed);
    return chunk ? 0 : -ENOMEM;
}

void slab_destroy(struct slab *slab)
{
    for (struct slab_chunk *older, *chunk = atomic_load_explicit(&slab->chunks, memory_order_relaxed); chunk;
         chunk = older) {
        older = chunk->older;
        chunk_unmap(chunk);
    }
}

/*
 * Take a vacant page, or return NULL if memory ran out. Search from the chunk that supplied the last page, then from
 * the newest chunk, and only then map a new one.
 */
static struct slab_page *take_page(struct slab *slab)
{
    /* These loads pair with the stores to the same two pointers below, which publish a chunk's header. */
    struct slab_chunk *newest = atomic_load_explicit(&slab->chunks, memory_order_acquire);
    struct slab_chunk *chunk = atomic_load_explicit(&slab->vacant, memory_order_acquire);

    for (bool searched_all = chunk == newest;; chunk = newest) {
        for (; chunk; chunk = chunk->older) {
            /* Pairs with bitmap_give(): a trim's MADV_DONTNEED happens before our writes, and cannot wipe them. */
            const int index = bitmap_take(chunk->taken, ARRAY_SIZE(chunk->taken));

            if (index >= 0) {
                struct slab_page *const page = page_at(chunk, (size_t)index);

                *page = (struct slab_page){.chunk = chunk};
                atomic_store_explicit(&slab->vacant, chunk, memory_order_release);
                return page;
            }
        }
        if (searched_all) {
            struct slab_chunk *const fresh = chunk_map(&slab->type, newest);

            if (!fresh)
                return NULL;
            if (atomic_compare_exchange_strong_explicit(&slab->chunks, &newest, fresh, memory_order_acq_rel,
                                                        memory_order_acquire))
                newest = fresh;
            else
                chunk_unmap(fresh);
        }
        searched_all = true;
    }
}

/* Divide a vacant page into objects. Return the first, and put the others on the free list. */
static NOINLINE void *refill(struct slab *slab)
{
    struct slab_page *const page = take_page(slab);
    struct slab_list rest = {0};

    if (!page)
        return NULL;
    char *const objects = (char *)(page + 1);
    for (size_t i = (page_size - sizeof(*page)) / slab->type.size - 1; i > 0; i--)
        slab_list_add(&rest, (struct slab_link *)(objects + i * slab->type.size));
    slab_free(slab, &rest);
    if (ASAN_BUILD)
        asan_unpoison(objects, slab->type.size);
    return objects;
}

/* A free object has been idle for a grace period, so it is probably not in this CPU's cache. */
static inline void prefetch(const char *object, size_t size)
{
    for (const char *const end = object + size; object < end; object += (size_t)2 * CACHE_LINE) {
        __builtin_prefetch(object, 1);
        __builtin_prefetch(object + CACHE_LINE, 1);
    }
}

void *slab_alloc(struct slab *slab)
{
    if (OUT_OF_MEMORY())
        return NULL;

    /* Pairs with slab_free(), so we see the object's link, and its readers are done. srcu.h requires seq_cst. */
    struct slab_link *object = atomic_load_explicit(&slab->free, memory_order_seq_cst);

    while (object) {
        struct slab_link *const next = next_of(object);

        WEAK_POINT("slab-pop");
        if (atomic_compare_exchange_weak_explicit(&slab->free, &object, next, memory_order_seq_cst,
                                                  memory_order_seq_cst)) {
            if (next)
                prefetch((const char *)next, slab->type.size);
            if (ASAN_BUILD)
                asan_unpoison(object, slab->type.size);
            return object;
        }
    }
    return refill(slab);
}

static struct slab_tail *tail_of(const struct slab *slab, struct slab_link *object)
{
    return (struct slab_tail *)((char *)object + slab->type.tail_offset);
}

size_t slab_defer(struct slab *slab, const struct slab_list *list)
{
    if (!list->count)
        return 0;

    /*
     * Pairs with the swap below and with slab_take_limbo(). The collector may take `head` while we read its tail, but
     * cannot free it for reuse before our SRCU section ends.
     */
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
    if (ASAN_BUILD && !slab->type.type_stable)
        for (const struct slab_link *each = list->first; each; each = next_of(each))
            asan_poison(each + 1, slab->type.size - sizeof(*each));

    struct slab_link *head = atomic_load_explicit(&slab->free, memory_order_relaxed);
    do {
        atomic_store_explicit(&list->last->next, head, memory_order_relaxed);
        /* Pairs with slab_alloc() and slab_trim(). */
    } while (!atomic_compare_exchange_weak_explicit(&slab->free, &head, list->first, memory_order_release,
                                                    memory_order_relaxed));
}

/* Mark a page as unused if all its objects are in the list @objects and may be zeroed. Returns the other objects. */
static struct slab_list mark_unused_pages(const struct slab *slab, struct slab_link *objects)
{
    const size_t in_a_page = (page_size - sizeof(struct slab_page)) / slab->type.size;
    struct slab_list kept = {0};

    for (const struct slab_link *object = objects; object; object = next_of(object))
        page_of(object)->free += !slab->type.may_zero || slab->type.may_zero(object);
    for (struct slab_link *next, *object = objects; object; object = next) {
        struct slab_page *const page = page_of(object);

        next = next_of(object);
        if (page->free == in_a_page) {
            page->chunk->unused[((uintptr_t)page - (uintptr_t)page->chunk->memory) / page_size] = true;
        } else {
            page->free = 0;
            slab_list_add(&kept, object);
        }
    }
    return kept;
}

/* Make the unused pages vacant, and give them back to the kernel. If they are mlocked, they stay resident. */
static void drop_unused_pages(struct slab_chunk *chunk)
{
    for (size_t first = 0, end; first < chunk->pages; first = end + 1) {
        for (end = first; end < chunk->pages && chunk->unused[end]; end++)
            chunk->unused[end] = false;
        if (end == first)
            continue;
        /* Otherwise khugepaged would fill the holes again. */
        madvise(chunk->memory, chunk->pages * page_size, MADV_NOHUGEPAGE);
        madvise(page_at(chunk, first), (end - first) * page_size, MADV_DONTNEED);
        for (size_t i = first; i < end; i++)
            bitmap_give(chunk->taken, (unsigned)i);
    }
}

void slab_trim(struct slab *slab)
{
    /* Pairs with the store below. Trims share the `free` and `unused` fields, so only one may run at a time. */
    if (atomic_exchange_explicit(&slab->trimming, true, memory_order_acquire))
        return;

    /*
     * Take the whole free list; pairs with slab_free(). A thread in slab_alloc() may have read the old head and its
     * link. Wait for that thread before any of these objects is put back, or its swap could succeed with a stale link
     * (ABA).
     */
    struct slab_link *const objects = atomic_exchange_explicit(&slab->free, NULL, memory_order_seq_cst);
    srcu_synchronize();
    const struct slab_list kept = mark_unused_pages(slab, objects);
    slab_free(slab, &kept);

    /* Pairs with take_page(). */
    for (struct slab_chunk *chunk = atomic_load_explicit(&slab->chunks, memory_order_acquire); chunk;
         chunk = chunk->older)
        drop_unused_pages(chunk);
    atomic_store_explicit(&slab->trimming, false, memory_order_release);
}

struct slab_cursor slab_walk(struct slab *slab)
{
    /* Pairs with take_page(). The cursor starts at the end of page -1, so that slab_next() turns to page 0. */
    return (struct slab_cursor){atomic_load_explicit(&slab->chunks, memory_order_acquire), SIZE_MAX, page_size,
                                slab->type.size};
}

/* Move to the start of the next page that is not vacant, or return false if there is none. */
static bool turn_page(struct slab_cursor *cursor)
{
    for (; cursor->chunk; cursor->chunk = cursor->chunk->older, cursor->page = SIZE_MAX) {
        while (++cursor->page < cursor->chunk->pages) {
            const size_t bit = cursor->page % 64;
            const uint64_t used =
                atomic_load_explicit(&cursor->chunk->taken[cursor->page / 64], memory_order_relaxed) >> bit;

            if (used & 1) {
                cursor->offset = sizeof(struct slab_page);
                return true;
            }
            if (!used)
                cursor->page += 63 - bit; /* the rest of this word's pages are vacant too */
        }
    }
    return false;
}

void *slab_next(struct slab_cursor *cursor)
{
    if (cursor->offset + cursor->step > page_size && !turn_page(cursor))
        return NULL;
    cursor->offset += cursor->step;
    return (char *)page_at(cursor->chunk, cursor->page) + cursor->offset - cursor->step;
}
