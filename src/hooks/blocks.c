/* The malloc family. free is not wrapped: the kernel reports what it unmaps. */
#include <malloc.h>
#include <stdbool.h>
#include <stdlib.h>

#include "hooks/hooks.h"

enum { LONG_BLOCK = 16 << TRUST_PAGE_BITS };

static ALWAYS_INLINE bool any_trust(uintptr_t addr)
{
    return atomic_load_explicit(&trust[trust_index(addr)], memory_order_relaxed) != TRUST_NONE;
}

static NOINLINE void *distrust_block(void *block, size_t size)
{
    wrappers_passed |= WRAPPER_BLOCK;
    if (block)
        distrust((uintptr_t)block, size);
    return block;
}

/* Most blocks lie in one page that nobody trusts, and cost one load; or in two such. */
static ALWAYS_INLINE void *handed_out(void *block, size_t size)
{
    const uintptr_t first = (uintptr_t)block;

    if (unlikely(any_trust(first)))
        return distrust_block(block, size);
    if (unlikely((first ^ (first + size)) >> TRUST_PAGE_BITS) &&
        (size > 1 << TRUST_PAGE_BITS || any_trust(first + size)))
        return distrust_block(block, size);
    return block;
}

/* Only dlsym gets this, and it copes. */
static void *refuse(void)
{
    errno = ENOMEM;
    return NULL;
}

#define ALLOCATE(name, size, ...)                                      \
    __extension__({                                                    \
        __typeof__(&(name)) const next = NEXT(name);                   \
        likely(next) ? handed_out(next(__VA_ARGS__), size) : refuse(); \
    })

EXPORTED void *malloc(size_t size)
{
    return ALLOCATE(malloc, size, size);
}

EXPORTED void *calloc(size_t nmemb, size_t size)
{
    return ALLOCATE(calloc, nmemb * size, nmemb, size);
}

EXPORTED void *realloc(void *ptr, size_t size)
{
    __typeof__(&realloc) const next = NEXT(realloc);

    if (unlikely(!next))
        return refuse();
    /* What stays in place is not handed out anew. Otherwise a block that grows bit by bit would cost quadratic time. */
    const size_t had = ptr && size > LONG_BLOCK ? NEXT(malloc_usable_size)(ptr) : 0;
    const uintptr_t old = (uintptr_t)ptr;
    char *const block = next(ptr, size);

    if ((uintptr_t)block != old || !had)
        return handed_out(block, size);
    if (size > had)
        handed_out(block + had, size - had);
    return block;
}

EXPORTED void *memalign(size_t alignment, size_t size)
{
    return ALLOCATE(memalign, size, alignment, size);
}

EXPORTED void *aligned_alloc(size_t alignment, size_t size)
{
    return ALLOCATE(aligned_alloc, size, alignment, size);
}

EXPORTED void *valloc(size_t size)
{
    return ALLOCATE(valloc, size, size);
}

/* The caller may use whole pages, of any size. */
EXPORTED void *pvalloc(size_t size)
{
    return ALLOCATE(pvalloc, size + 0xffff, size);
}

EXPORTED int posix_memalign(void **memptr, size_t alignment, size_t size)
{
    __typeof__(&posix_memalign) const next = NEXT(posix_memalign);
    const int error = next ? next(memptr, alignment, size) : ENOMEM;

    if (!error)
        handed_out(*memptr, size);
    return error;
}

/* A sanitizer's malloc comes before ours and never calls it, but tells of each block. */
typedef int install_function(void (*on_malloc)(const volatile void *block, size_t size),
                             void (*on_free)(const volatile void *block));
extern install_function sanitizer_install __asm__("__sanitizer_install_malloc_and_free_hooks")
    __attribute__((weak)) EXPORTED;

static void on_sanitized_malloc(const volatile void *block, size_t size)
{
    handed_out((void *)(uintptr_t)block, size);
}

static void on_sanitized_free(const volatile void *block)
{
    (void)block;
}

__attribute__((constructor)) static void listen_to_a_sanitizer(void)
{
    if (sanitizer_install)
        sanitizer_install(on_sanitized_malloc, on_sanitized_free);
}
