/* Hints to the compiler, and small macros that every part uses. */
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

#endif
