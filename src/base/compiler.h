/* Hints to the compiler, and the small helpers that every part uses. */
#ifndef BASE_COMPILER_H
#define BASE_COMPILER_H

#include <stddef.h>
#include <stdint.h>
#include <sys/param.h> /* MIN and MAX */

#define likely(x) __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)
#define ALWAYS_INLINE inline __attribute__((always_inline))
#define NOINLINE __attribute__((noinline))

/* Other TLS models may call malloc on a thread's first access, which code that runs inside malloc cannot afford. */
#define THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))

#define CACHE_LINE 64
#define CONTAINER_OF(pointer, type, member) ((type *)((uintptr_t)(pointer)-offsetof(type, member)))
#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

/* The multiplier of Fibonacci hashing: 2^64 divided by the golden ratio. */
#define GOLDEN_RATIO UINT64_C(0x9e3779b97f4a7c15)

/* The last byte of a range that is not empty, or of the address space if the range goes beyond that. */
static inline uintptr_t last_byte(uintptr_t first, size_t length)
{
    return first + MIN(length - 1, UINTPTR_MAX - first);
}

#endif
