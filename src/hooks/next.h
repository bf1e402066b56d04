/*
 * libpincache-hooks wraps libc's calls by symbol interposition. This file finds the definitions that the wrappers hide.
 *
 * The wrappers run inside allocators, before main, and on threads that a sanitizer has not met yet. So they take no
 * lock, allocate nothing and keep errno, and this library is always built without sanitizers.
 */
#ifndef HOOKS_NEXT_H
#define HOOKS_NEXT_H

#include <stdatomic.h>
#include <stdbool.h>

#include "base/compiler.h"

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

/* Look all of them up, and return one. NULL for a call that the look-up itself makes, which can only be to malloc's
 * family. */
any_function *next_find(enum next which);

/* Whether one object defines both. */
bool next_same_object(enum next one, enum next other);
#pragma GCC visibility pop

static inline any_function *next_function(enum next which)
{
    any_function *const function = atomic_load_explicit(&next_functions[which], memory_order_relaxed);

    return likely(function) ? function : next_find(which);
}

/* The definition of @name that ours hides; or NULL, as from next_find(). */
#define NEXT(name) ((__typeof__(&(name)))next_function(NEXT_##name))

#endif
