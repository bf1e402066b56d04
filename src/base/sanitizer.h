/* What the sanitizers cannot see for themselves. Without them, all of it compiles to nothing. */
#ifndef BASE_SANITIZER_H
#define BASE_SANITIZER_H

#ifndef __has_feature
#define __has_feature(feature) 0
#endif

#if defined(__SANITIZE_THREAD__) || __has_feature(thread_sanitizer)
#include <sanitizer/tsan_interface.h>
#define TSAN_RELEASE(token) __tsan_release(token)
#define TSAN_ACQUIRE(token) __tsan_acquire(token)
#else
#define TSAN_RELEASE(token) ((void)(token))
#define TSAN_ACQUIRE(token) ((void)(token))
#endif

#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
#define ASAN_ENABLED 1
#define ASAN_POISON(memory, size) __asan_poison_memory_region(memory, size)
#define ASAN_UNPOISON(memory, size) __asan_unpoison_memory_region(memory, size)
#else
#define ASAN_ENABLED 0
#define ASAN_POISON(memory, size) ((void)(memory), (void)(size))
#define ASAN_UNPOISON(memory, size) ((void)(memory), (void)(size))
#endif

#endif
