/*
 * libpincache-hooks wraps libc's calls by symbol interposition. This file finds the "next" definition of each call: the
 * one that our wrapper hides, as dlsym(RTLD_NEXT) returns it.
 *
 * The wrappers run inside allocators, before main, and on threads that a sanitizer has not set up yet. So they take no
 * lock, allocate nothing and keep errno, and this library is always built without sanitizers.
 */
#ifndef HOOKS_NEXT_H
#define HOOKS_NEXT_H

#include <stdatomic.h>

#include "base/compiler.h"
#include "base/sanitizer.h"

#define EXPORTED __attribute__((visibility("default")))

/* clang-format off */
#define CALLED(X) \
    X(malloc) X(calloc) X(realloc) X(memalign) X(posix_memalign) X(aligned_alloc) X(valloc) X(pvalloc) X(free) \
    X(malloc_usable_size) \
    X(mmap) X(munmap) X(mremap) X(madvise) X(brk) X(sbrk) X(shmat) X(shmdt) \
    X(truncate) X(ftruncate) X(fallocate) X(syscall) X(dlclose) X(pthread_create) X(thrd_create)
/* clang-format on */

#define AS_INDEX(name) NEXT_##name,
enum next { CALLED(AS_INDEX) NEXT_COUNT };

typedef void any_function(void);

#pragma GCC visibility push(hidden)
extern _Atomic(any_function *) next_functions[NEXT_COUNT];

/*
 * Look up all the next definitions, and return that of @which. dlsym may itself allocate or free, and so come back here
 * through a wrapper. Such a nested call returns NULL.
 */
any_function *next_find(enum next which);
#pragma GCC visibility pop

static inline any_function *next_function(enum next which)
{
    any_function *const function = atomic_load_explicit(&next_functions[which], memory_order_relaxed);

    return likely(function) ? function : next_find(which);
}

/* The next definition of @name. NULL only in a call that dlsym makes: see next_find(). */
#define NEXT(name) ((__typeof__(&(name)))next_function(NEXT_##name))

extern size_t sanitizer_block_size(const volatile void *block) RUNTIME_SYMBOL("__sanitizer_get_allocated_size");
extern void *asan_fake_stack(void) RUNTIME_SYMBOL("__asan_get_current_fake_stack");

/* Whether a sanitizer's allocator is in the process. sanitizer.c says what that changes. */
static inline bool sanitized(void)
{
    return sanitizer_block_size != NULL;
}

#endif
