/* UCX's memory hooks, as a neighbour in the process. Loaded at run time, so that the tests build without UCX. */
#ifndef TESTS_UCX_H
#define TESTS_UCX_H

#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>

static inline bool ucx_is_installed(void)
{
    void *const library = dlopen("libucm.so.0", RTLD_LAZY);

    return library && dlclose(library) == 0;
}

static inline void ucx_ignore_event(int type, void *event, void *argument)
{
    (void)type, (void)event, (void)argument;
}

/* @mode is "bistro", which patches libc's code, or "reloc", which rewrites each caller's table of addresses. */
static inline bool ucx_install_hooks(const char *mode)
{
    enum { UCM_EVENT_VM_UNMAPPED = 1 << 17 };
    typedef int set_handler(int events, int priority, void (*handler)(int, void *, void *), void *argument);

    setenv("UCX_MEM_MMAP_HOOK_MODE", mode, 1);
    void *const library = dlopen("libucs.so.0", RTLD_NOW | RTLD_GLOBAL);
    set_handler *const install = library ? (set_handler *)dlsym(library, "ucm_set_event_handler") : NULL;

    return install && install(UCM_EVENT_VM_UNMAPPED, 0, ucx_ignore_event, NULL) == 0;
}

#endif
