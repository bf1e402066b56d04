#include "monitor/wrappers.h"

#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

#include "base/clock.h"

bool wrappers_reached(enum wrapper wrapper)
{
    return HOOKS_SHARED.wrappers_reached() & wrapper;
}

/* Clear the bits, make @call, and say whether it reached @wrapper. */
#define REACHES(wrapper, call) (wrappers_reached(wrapper), (void)(call), wrappers_reached(wrapper))

/* The parameter is volatile, or the compiler would remove the allocation together with this free. */
static bool block_was_seen(void *volatile block)
{
    const bool seen = wrappers_reached(WRAPPER_ALLOCATE);

    free(block);
    return seen;
}

bool wrappers_see_allocations(void)
{
    enum { SIZE = 2 * VALIDATION_PAGE };
    /* Volatile, or the compiler would make this realloc a malloc. */
    void *volatile const none = NULL;
    void *block = NULL;
    const int saved_errno = errno;

    wrappers_reached(WRAPPER_ALLOCATE);
    const bool seen = block_was_seen(malloc(SIZE)) && block_was_seen(calloc(1, SIZE)) &&
                      block_was_seen(realloc(none, SIZE)) && block_was_seen(memalign(64, SIZE)) &&
                      block_was_seen(aligned_alloc(64, SIZE)) && posix_memalign(&block, 64, SIZE) == 0 &&
                      block_was_seen(block);
    errno = saved_errno;
    return seen;
}

static void *do_nothing(void *unused)
{
    return unused;
}

bool wrappers_see_threads(void)
{
    const int saved_errno = errno;
    pthread_attr_t attributes;
    pthread_t thread;

    /* No stack can be this large, so the call fails, and leaves no thread behind. */
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, SIZE_MAX / 4 + 1);
    wrappers_reached(WRAPPER_THREAD);
    if (pthread_create(&thread, &attributes, do_nothing, NULL) == 0)
        pthread_join(thread, NULL);
    pthread_attr_destroy(&attributes);
    errno = saved_errno;
    return wrappers_reached(WRAPPER_THREAD);
}

bool wrappers_see_mappings(void)
{
    const int saved_errno = errno;
    void *const unaligned = (void *)1;
    const bool seen = REACHES(WRAPPER_MAPPING, mmap(NULL, 0, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) &&
                      REACHES(WRAPPER_MAPPING, munmap(NULL, 0)) && REACHES(WRAPPER_MAPPING, mremap(NULL, 0, 0, 0)) &&
                      REACHES(WRAPPER_MAPPING, madvise(NULL, 0, MADV_NORMAL)) && REACHES(WRAPPER_MAPPING, sbrk(0)) &&
                      REACHES(WRAPPER_MAPPING, shmat(-1, NULL, 0)) && REACHES(WRAPPER_MAPPING, shmdt(unaligned));

    errno = saved_errno;
    return seen;
}

bool wrappers_still_see_mappings(_Atomic int64_t *next_test)
{
    const int64_t now = clock_now();

    if (now < atomic_load_explicit(next_test, memory_order_relaxed))
        return true;
    atomic_store_explicit(next_test, now + SECOND, memory_order_relaxed);
    return wrappers_see_mappings();
}
