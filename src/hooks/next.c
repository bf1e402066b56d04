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
    /* Nothing is stored until all are found. dlsym may call calloc, and we may be inside the allocator already. */
    finding = true;
    for (size_t i = 0; i < NEXT_COUNT; i++)
        found[i] = (any_function *)dlsym(RTLD_NEXT, names[i]);
    finding = false;
    for (size_t i = 0; i < NEXT_COUNT; i++)
        atomic_store_explicit(&next_functions[i], found[i], memory_order_relaxed);
    errno = saved_errno;
    return found[which];
}

bool next_same_object(enum next one, enum next other)
{
    Dl_info first, second;

    return dladdr((void *)next_function(one), &first) && dladdr((void *)next_function(other), &second) &&
           first.dli_fbase == second.dli_fbase;
}

/* dlsym takes a lock that dlopen holds while it allocates, so the look-up must not wait for an allocator's first call.
 */
__attribute__((constructor(101))) static void find_early(void)
{
    next_function(NEXT_malloc);
}
