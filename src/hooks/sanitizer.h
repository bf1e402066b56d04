/*
 * Living beside ASan or TSan.
 *
 * clang links a sanitizer into the program, where its malloc comes before ours and never calls it. gcc's is a library,
 * which comes after ours if we are preloaded, and whose new and delete bypass malloc and free. Either tells of each
 * block through the sanitizers' own hooks, so beside a sanitizer our malloc family only passes its calls on.
 */
#ifndef HOOKS_SANITIZER_H
#define HOOKS_SANITIZER_H

#include "base/sanitizer.h"

extern size_t sanitizer_block_size(const volatile void *block) RUNTIME_SYMBOL("__sanitizer_get_allocated_size");
extern void *asan_fake_stack(void) RUNTIME_SYMBOL("__asan_get_current_fake_stack");

/* Whether a sanitizer's allocator is in the process. */
static inline bool sanitized(void)
{
    return sanitizer_block_size != NULL;
}

#endif
