/*
 * Running in a process that has ASan or TSan.
 *
 * Our malloc and free cannot see all of a sanitizer's blocks. clang links the sanitizer into the program, where its
 * malloc comes before ours and never calls ours. gcc's is a library, which comes after ours if we are preloaded, but
 * its new and delete bypass malloc and free. Both do call the callbacks that sanitizer.c installs, for each block. So
 * beside a sanitizer we rely on those, and our malloc family only passes its calls on.
 */
#include "hooks/next.h"
#include "hooks/notify.h"

extern int sanitizer_owns(const volatile void *block) RUNTIME_SYMBOL("__sanitizer_get_ownership");
extern int sanitizer_install(void (*on_malloc)(const volatile void *block, size_t size),
                             void (*on_free)(const volatile void *block))
    RUNTIME_SYMBOL("__sanitizer_install_malloc_and_free_hooks");

static void on_malloc(const volatile void *block, size_t size)
{
    wrappers_reached |= WRAPPER_ALLOCATE;
    reset_pages((uintptr_t)block, size);
}

static void on_free(const volatile void *block)
{
    const struct hooks_monitor *const monitor = attached_monitor();

    /* Leave an invalid or double free for the sanitizer to diagnose. Asking for its size would raise another error. */
    if (monitor && sanitizer_owns(block))
        lose_block(monitor, (uintptr_t)block, sanitizer_block_size(block));
}

__attribute__((constructor)) static void listen_to_the_sanitizer(void)
{
    if (sanitized() && sanitizer_owns && sanitizer_install)
        sanitizer_install(on_malloc, on_free);
}

/*
 * By default, gcc's ASan aborts if a library is preloaded ahead of it. ASAN_OPTIONS overrides this function, and so
 * does a definition in the program.
 */
EXPORTED const char *asan_default_options(void) __asm__("__asan_default_options");

const char *asan_default_options(void)
{
    return "verify_asan_link_order=0";
}
