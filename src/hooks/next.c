#include "hooks/next.h"

#include <dlfcn.h>
#include <errno.h>

_Atomic(any_function *) next_functions[NEXT_COUNT];

any_function *next_find(enum next which)
{
#define AS_NAME(name) #name,
    static const char *const names[] = {CALLED(AS_NAME)};
    static THREAD_LOCAL volatile bool finding;
    any_function *found[NEXT_COUNT];
    const int saved_errno = errno;

    if (finding)
        return NULL;
    /*
     * Store nothing until all are found. dlsym may call calloc, which must not reach the allocator, since the allocator
     * may be our caller.
     */
    finding = true;
    for (size_t i = 0; i < NEXT_COUNT; i++)
        found[i] = (any_function *)dlsym(RTLD_NEXT, names[i]);
    finding = false;
    for (size_t i = 0; i < NEXT_COUNT; i++)
        atomic_store_explicit(&next_functions[i], found[i], memory_order_relaxed);
    errno = saved_errno;
    return found[which];
}
