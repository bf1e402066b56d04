#include "hooks/sanitizer.h"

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

    /* An invalid or double free is left for the sanitizer to describe. Asking for its size would be another error. */
    if (monitor && sanitizer_owns(block))
        lose_block(monitor, (uintptr_t)block, sanitizer_block_size(block));
}

__attribute__((constructor)) static void listen_to_the_sanitizer(void)
{
    if (sanitized() && sanitizer_owns && sanitizer_install)
        sanitizer_install(on_malloc, on_free);
}

/* gcc's ASan aborts if a library is preloaded ahead of it. The program's own definition, and ASAN_OPTIONS, come first.
 */
EXPORTED const char *asan_default_options(void) __asm__("__asan_default_options");

const char *asan_default_options(void)
{
    return "verify_asan_link_order=0";
}
