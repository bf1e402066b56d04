/*
 * libpincache-hooks: wrappers on the calls that hand out memory, by symbol interposition. monitor/handouts.h says why.
 *
 * They run inside allocators, before main, and on threads that a sanitizer has not met yet. So they take no lock,
 * allocate nothing and keep errno, and the library is always built without sanitizers.
 */
#ifndef HOOKS_HOOKS_H
#define HOOKS_HOOKS_H

#include <errno.h>
#include <stddef.h>

#include "base/compiler.h"
#include "monitor/handouts.h"

#define EXPORTED __attribute__((visibility("default")))

/* clang-format off */
#define CALLED(X) \
    X(malloc) X(calloc) X(realloc) X(memalign) X(posix_memalign) X(aligned_alloc) X(valloc) X(pvalloc) X(malloc_usable_size) \
    X(mmap) X(mremap) X(brk) X(sbrk) X(shmat) \
    X(pthread_create) X(thrd_create)
/* clang-format on */

#define AS_INDEX(name) NEXT_##name,
enum next { CALLED(AS_INDEX) NEXT_COUNT };

typedef void any_function(void);

#pragma GCC visibility push(hidden)
extern _Atomic(any_function *) next_functions[NEXT_COUNT];
extern _Atomic uint8_t trust[TRUST_ENTRIES];
extern THREAD_LOCAL unsigned wrappers_passed;

/* Look all of them up, and return one. NULL for a call that the lookup itself makes. */
any_function *next_find(enum next which);

/* Take the trust from the pages of a block, or of a stack. */
void distrust(uintptr_t first, size_t size);

/* Report a new mapping. */
void mapped(const void *addr, size_t length);
#pragma GCC visibility pop

static inline any_function *next_function(enum next which)
{
    any_function *const function = atomic_load_explicit(&next_functions[which], memory_order_relaxed);

    return likely(function) ? function : next_find(which);
}

/* The definition of @name that ours hides; or NULL, as from next_find(). */
#define NEXT(name) ((__typeof__(&(name)))next_function(NEXT_##name))

#endif
