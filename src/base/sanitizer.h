/*
 * Annotations that tell the sanitizers what they cannot see for themselves.
 *
 * A program that is built with a sanitizer runs on the ordinary library, so these calls find the sanitizer's runtime
 * through weak symbols. With no runtime, each costs a load and a branch. A hot path avoids even that: it asks
 * tsan_present() once, and sends a process that has TSan down its slow path.
 */
#ifndef BASE_SANITIZER_H
#define BASE_SANITIZER_H

#include <stdbool.h>
#include <stddef.h>

#include "base/compiler.h"

#ifndef __has_feature
#define __has_feature(feature) 0
#endif

/* Whether the library itself is instrumented. */
#if defined(__SANITIZE_THREAD__) || __has_feature(thread_sanitizer)
#define TSAN_BUILD true
#else
#define TSAN_BUILD false
#endif
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#define ASAN_BUILD true
#else
#define ASAN_BUILD false
#endif

#define RUNTIME_SYMBOL(name) __asm__(name) __attribute__((weak, visibility("default")))
void runtime_tsan_release(void *token) RUNTIME_SYMBOL("__tsan_release");
void runtime_tsan_acquire(void *token) RUNTIME_SYMBOL("__tsan_acquire");
void runtime_tsan_ignore_begin(const char *file, int line) RUNTIME_SYMBOL("AnnotateIgnoreWritesBegin");
void runtime_tsan_ignore_end(const char *file, int line) RUNTIME_SYMBOL("AnnotateIgnoreWritesEnd");
void runtime_asan_poison(const volatile void *memory, size_t size) RUNTIME_SYMBOL("__asan_poison_memory_region");
void runtime_asan_unpoison(const volatile void *memory, size_t size) RUNTIME_SYMBOL("__asan_unpoison_memory_region");
void runtime_lsan_register(const void *memory, size_t size) RUNTIME_SYMBOL("__lsan_register_root_region");
void runtime_lsan_unregister(const void *memory, size_t size) RUNTIME_SYMBOL("__lsan_unregister_root_region");

/*
 * Whether TSan runs in this process and cannot see the library's atomics. False in the instrumented build, where an
 * annotation could only hide a memory order that is too weak.
 */
static inline bool tsan_present(void)
{
    return !TSAN_BUILD && unlikely(runtime_tsan_release != NULL);
}

/* Call just before an atomic operation that releases. @token is any mapped address of ours; it is not accessed. */
static inline void tsan_release(void *token)
{
    if (tsan_present())
        runtime_tsan_release(token);
}

/* Call just after an atomic operation that acquires. What preceded each tsan_release(@token) then happened before. */
static inline void tsan_acquire(void *token)
{
    if (tsan_present())
        runtime_tsan_acquire(token);
}

/* The same pair for an ordering that no build shows to TSan, as it comes from liburcu or the kernel. */
static inline void tsan_release_external(void *token)
{
    if (unlikely(runtime_tsan_release != NULL))
        runtime_tsan_release(token);
}

static inline void tsan_acquire_external(void *token)
{
    if (unlikely(runtime_tsan_acquire != NULL))
        runtime_tsan_acquire(token);
}

/*
 * Bracket code that passes the library's own shared memory to libc. TSan intercepts memcpy, memset, mmap and the like,
 * but does not see the atomics that order those calls. Brackets nest. The program's code must not run inside one.
 */
static inline void tsan_ignore_begin(void)
{
    if (tsan_present())
        runtime_tsan_ignore_begin("", 0);
}

static inline void tsan_ignore_end(void)
{
    if (tsan_present())
        runtime_tsan_ignore_end("", 0);
}

/* Whether ASan runs in this process, in either build. */
static inline bool asan_present(void)
{
    return unlikely(runtime_asan_poison != NULL);
}

/* Have ASan report any access to these bytes, until they are unpoisoned. Unpoison them before they are unmapped. */
static inline void asan_poison(const void *memory, size_t size)
{
    if (asan_present())
        runtime_asan_poison(memory, size);
}

static inline void asan_unpoison(const void *memory, size_t size)
{
    if (asan_present())
        runtime_asan_unpoison(memory, size);
}

/* Have LeakSanitizer look for pointers in a mapping of ours, or what only we point to would be reported as leaked. */
static inline void lsan_add_root(const void *memory, size_t size)
{
    if (unlikely(runtime_lsan_register != NULL))
        runtime_lsan_register(memory, size);
}

/* Before the mapping goes, with the same arguments. */
static inline void lsan_remove_root(const void *memory, size_t size)
{
    if (unlikely(runtime_lsan_unregister != NULL))
        runtime_lsan_unregister(memory, size);
}

#endif
