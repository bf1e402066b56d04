#include "base/fork.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "base/compiler.h"

FORK_WIPED(_Atomic uint32_t, own_id);
static _Atomic uint32_t last_id;
static int wipe_error; /* written by constructors only */

bool fork_wipe(void *pages, size_t size)
{
    return madvise(pages, size, MADV_WIPEONFORK) == 0;
}

void *fork_wipe_static(char *space)
{
    char *const pages = space + -(uintptr_t)space % FORK_SPAN;
    const int saved_errno = errno;

    if (!fork_wipe(pages, FORK_SPAN))
        wipe_error = errno == EINVAL ? -ENOSYS : -errno;
    errno = saved_errno;
    return pages;
}

int fork_support(void)
{
    return wipe_error;
}

uint32_t fork_id(void)
{
    uint32_t id = atomic_load_explicit(own_id, memory_order_relaxed);

    if (likely(id))
        return id;
    const uint32_t fresh = atomic_fetch_add_explicit(&last_id, 1, memory_order_relaxed) + 1;
    if (atomic_compare_exchange_strong_explicit(own_id, &id, fresh, memory_order_relaxed, memory_order_relaxed))
        return fresh;
    return id;
}
