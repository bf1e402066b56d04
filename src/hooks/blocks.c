/*
 * The wrappers of the malloc family.
 *
 * libc maps and unmaps the memory behind its blocks where no wrapper sees. We need not see that: the pages under a live
 * block cannot be taken away, so it is enough to know when each block is allocated and when it is freed.
 */
#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <stdlib.h>

#include "hooks/next.h"
#include "hooks/notify.h"

/*
 * How far past the requested size we reset pages, since a caller may use all of malloc_usable_size. glibc rounds a size
 * up by less than this, and after that at most to the end of the page. Other allocators round further, but they map
 * their memory through our wrappers, which invalidate it.
 */
enum { SLACK = 64 };

/* realloc resets every page of a block that is no longer than this. */
enum { SHORT_BLOCK = 16 * VALIDATION_PAGE };

/* The next malloc, for our fast path. NULL until the constructor has run, and always beside a sanitizer. */
static _Atomic(__typeof__(&malloc)) quick_malloc;

/* The allocator's own malloc_usable_size, or NULL if it has none. libc's would misread another allocator's blocks. */
static _Atomic(__typeof__(&malloc_usable_size)) usable_size;

static void free_early(void *block);

/* What our free jumps to: free_early(), the next free, or free_watched() while a monitor is attached. */
static _Atomic(__typeof__(&free)) free_route = free_early;

static bool find_usable_size(void)
{
    Dl_info of_free, of_size;

    if (!dladdr((void *)NEXT(free), &of_free) || !dladdr((void *)NEXT(malloc_usable_size), &of_size) ||
        of_free.dli_fbase != of_size.dli_fbase)
        return false;
    atomic_store_explicit(&usable_size, NEXT(malloc_usable_size), memory_order_relaxed);
    return true;
}

/*
 * The first NEXT() here also has dlsym run at load time. If that were left to an allocator's first mmap, it could
 * deadlock: dlsym needs a lock that another thread's dlopen holds while it waits for that allocator.
 */
__attribute__((constructor(102))) static void enable_fast_paths(void)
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

/* The usable size of @block, or 0 if the allocator cannot tell. */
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

/*
 * Reset the pages of a new block, and return it. Most lie in one or two pages that are reset already, and cost two
 * loads.
 */
static ALWAYS_INLINE void *allocated(void *block, size_t size)
{
    if (validating() &&
        unlikely(size > VALIDATION_PAGE - SLACK ||
                 (page_state((uintptr_t)block) | page_state((uintptr_t)block + size + SLACK)) != PAGE_UNKNOWN))
        return reset_block(block, size);
    return block;
}

/* Fail an allocation that dlsym makes while it looks the allocator up. dlsym copes with that. */
static void *refuse(void)
{
    errno = ENOMEM;
    return NULL;
}

/*
 * The body of a wrapper that allocates. Beside a sanitizer it must make a tail call, so that the sanitizer sees the
 * true caller. LeakSanitizer recognises the dynamic linker's blocks by their caller, and would otherwise call them
 * leaks.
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

/* pvalloc rounds the size up to whole pages, which are at most 64 KiB. */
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
    /* We cannot tell beforehand whether the block will move, so treat it as freed. */
    if (monitor)
        lose_block(monitor, old, old_size);

    void *const block = next(ptr, size);
    if ((uintptr_t)block != old || old_size <= SHORT_BLOCK)
        return allocated(block, size);
    /*
     * A long block has stayed in place. Resetting all of it each time that it grows would take quadratic time. A hit on
     * any of the new bytes tests a page at most one before them (see monitor/validation.h), so start there.
     */
    const size_t kept = old_size - VALIDATION_PAGE;
    if (size > old_size)
        reset_pages(old + kept, size + SLACK - kept);
    return block;
}

/* Serves free until the constructor has run. A block that dlsym frees while it looks the allocator up is leaked. */
static void free_early(void *block)
{
    __typeof__(&free) const next = NEXT(free);

    if (next)
        next(block);
}

/* Most blocks lie in one granule, so one word of the filter shows that they have no region. */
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
