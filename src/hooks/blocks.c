/*
 * The malloc family.
 *
 * libc maps and unmaps the memory behind its blocks where no wrapper sees. That needs no wrapper: the pages under a
 * live block cannot go, so it is enough to know when a block begins and when it ends.
 */
#include <errno.h>
#include <malloc.h>
#include <stdlib.h>

#include "hooks/next.h"
#include "hooks/notify.h"
#include "hooks/sanitizer.h"

/*
 * A caller may use all of malloc_usable_size. glibc rounds a size up by less than this, and then at most to the end of
 * that page. Other allocators round further, but map their memory through our wrappers.
 */
enum { SLACK = 64 };

/* realloc resets every page of a block that is no longer than this. */
enum { SHORT_BLOCK = 16 * VALIDATION_PAGE };

/* The next malloc, once our own may take its short path, which is never beside a sanitizer. */
static _Atomic(__typeof__(&malloc)) quick_malloc;

/* NULL unless it belongs to the allocator: libc's knows nothing of another's blocks. */
static _Atomic(__typeof__(&malloc_usable_size)) usable_size;

static void free_early(void *block);

/* What our free jumps to: free_early(), the next free, or free_watched() while a monitor is attached. */
static _Atomic(__typeof__(&free)) free_route = free_early;

static bool find_usable_size(void)
{
    if (!next_same_object(NEXT_free, NEXT_malloc_usable_size))
        return false;
    atomic_store_explicit(&usable_size, NEXT(malloc_usable_size), memory_order_relaxed);
    return true;
}

__attribute__((constructor(102))) static void open_short_paths(void)
{
    __typeof__(&free) early = free_early;

    /* An earlier constructor may have attached a monitor already. */
    atomic_compare_exchange_strong_explicit(&free_route, &early, NEXT(free), memory_order_relaxed,
                                            memory_order_relaxed);
    if (sanitized())
        return;
    find_usable_size();
    atomic_store_explicit(&quick_malloc, NEXT(malloc), memory_order_relaxed);
}

/* 0 if it is not known. */
static size_t size_of(void *block)
{
    __typeof__(&malloc_usable_size) const function = atomic_load_explicit(&usable_size, memory_order_relaxed);

    return function ? function(block) : 0;
}

static ALWAYS_INLINE uint8_t page_state(uintptr_t addr)
{
    return atomic_load_explicit(&page_states[validation_index(addr)], memory_order_relaxed);
}

static NOINLINE void *reset_block(void *block, size_t size)
{
    wrappers_reached |= WRAPPER_ALLOCATE;
    if (block)
        reset_pages((uintptr_t)block, size + SLACK);
    return block;
}

/* Most blocks lie in one or two pages that are not validated, and cost two loads. */
static ALWAYS_INLINE void *allocated(void *block, size_t size)
{
    if (validating() &&
        unlikely(size > VALIDATION_PAGE - SLACK ||
                 (page_state((uintptr_t)block) | page_state((uintptr_t)block + size + SLACK)) != PAGE_UNKNOWN))
        return reset_block(block, size);
    return block;
}

/* Only dlsym gets this, and it copes. */
static void *refuse(void)
{
    errno = ENOMEM;
    return NULL;
}

/*
 * A sanitizer's function is reached by a tail call, so that it sees the true caller. LeakSanitizer needs that to know
 * the dynamic linker's blocks, which it would report as leaks.
 */
#define RETURN_ALLOCATION(name, size, ...)           \
    do {                                             \
        __typeof__(&(name)) const next = NEXT(name); \
        if (unlikely(!next))                         \
            return refuse();                         \
        if (unlikely(sanitized()))                   \
            return next(__VA_ARGS__);                \
        return allocated(next(__VA_ARGS__), size);   \
    } while (0)

static NOINLINE void *malloc_slowly(size_t size)
{
    RETURN_ALLOCATION(malloc, size, size);
}

EXPORTED void *malloc(size_t size)
{
    __typeof__(&malloc) const next = atomic_load_explicit(&quick_malloc, memory_order_relaxed);

    return likely(next) ? allocated(next(size), size) : malloc_slowly(size);
}

EXPORTED void *calloc(size_t nmemb, size_t size)
{
    RETURN_ALLOCATION(calloc, nmemb * size, nmemb, size);
}

EXPORTED void *memalign(size_t alignment, size_t size)
{
    RETURN_ALLOCATION(memalign, size, alignment, size);
}

EXPORTED void *aligned_alloc(size_t alignment, size_t size)
{
    RETURN_ALLOCATION(aligned_alloc, size, alignment, size);
}

EXPORTED void *valloc(size_t size)
{
    RETURN_ALLOCATION(valloc, size, size);
}

/* The caller may use whole pages, of any size. */
EXPORTED void *pvalloc(size_t size)
{
    RETURN_ALLOCATION(pvalloc, size + 0xffff, size);
}

EXPORTED int posix_memalign(void **memptr, size_t alignment, size_t size)
{
    __typeof__(&posix_memalign) const next = NEXT(posix_memalign);

    if (unlikely(!next))
        return ENOMEM;
    if (unlikely(sanitized()))
        return next(memptr, alignment, size);

    const int error = next(memptr, alignment, size);
    if (!error)
        allocated(*memptr, size);
    return error;
}

EXPORTED void *realloc(void *ptr, size_t size)
{
    __typeof__(&realloc) const next = NEXT(realloc);

    if (unlikely(!next))
        return refuse();
    if (unlikely(sanitized()))
        return next(ptr, size);

    const struct hooks_monitor *const monitor = attached_monitor();
    const uintptr_t old = (uintptr_t)ptr;
    const size_t old_size = ptr && (monitor || size > SHORT_BLOCK) ? size_of(ptr) : 0;
    /* Nobody can tell beforehand whether the block will move. */
    if (monitor)
        lose_block(monitor, old, old_size);

    void *const block = next(ptr, size);
    if ((uintptr_t)block != old || old_size <= SHORT_BLOCK)
        return allocated(block, size);
    /*
     * Resetting all of a block that grows in place, bit by bit, would take quadratic time. A request that has any of
     * the new bytes is tested at most one page before them: see monitor/validation.h.
     */
    const size_t kept = old_size - VALIDATION_PAGE;
    if (size > old_size)
        reset_pages(old + kept, size + SLACK - kept);
    return block;
}

/* If the look-up itself frees a block, the block leaks. */
static void free_early(void *block)
{
    __typeof__(&free) const next = NEXT(free);

    if (next)
        next(block);
}

/* Most blocks lie in one granule, and are cleared by one word of the filter. */
static void free_watched(void *block)
{
    if (!block)
        return;

    const uintptr_t first = (uintptr_t)block;
    const uintptr_t last = first + atomic_load_explicit(&usable_size, memory_order_relaxed)(block) - 1;
    const struct hooks_monitor *const monitor = attached_monitor();
    if (likely(monitor) && unlikely((first ^ last) >> FILTER_GRANULE_BITS ||
                                    filter_has(monitor, first >> FILTER_GRANULE_BITS, (uint16_t)first, (uint16_t)last)))
        lose_block(monitor, first, last + 1 - first);
    ((__typeof__(&free))atomic_load_explicit(&next_functions[NEXT_free], memory_order_relaxed))(block);
}

EXPORTED void free(void *ptr)
{
    /* Pairs with the store in watch_frees(). */
    atomic_load_explicit(&free_route, memory_order_acquire)(ptr);
}

bool watch_frees(bool on)
{
    if (sanitized())
        return true;
    if (!find_usable_size())
        return false;
    /* Pairs with the load in free(), and publishes the two functions that free_watched() calls. */
    atomic_store_explicit(&free_route, on ? free_watched : NEXT(free), memory_order_release);
    return true;
}
