#include "monitor/trust.h"

#include <malloc.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

#include "base/fork.h"
#include "base/os.h"
#include "base/torture.h"
#include "monitor/uffd.h"

extern struct handouts HANDOUTS __attribute__((weak, visibility("default")));

/* Not a lock: whoever finds it taken only probes. Two at once could each take the other's mark for their own. */
FORK_WIPED(_Atomic bool, checking);

static bool passed(unsigned wrappers)
{
    return (HANDOUTS.wrappers_passed() & wrappers) == wrappers;
}

static bool block_passed(void *volatile block)
{
    const bool seen = passed(WRAPPER_BLOCK);

    free(block);
    return seen;
}

static bool allocators_wrapped(void)
{
    enum { SIZE = 2 << TRUST_PAGE_BITS };
    /* Volatile, or the compiler would make this realloc a malloc. */
    void *volatile const none = NULL;
    void *block = NULL;

    passed(0);
    return block_passed(malloc(SIZE)) && block_passed(calloc(1, SIZE)) && block_passed(realloc(none, SIZE)) &&
           block_passed(memalign(64, SIZE)) && block_passed(aligned_alloc(64, SIZE)) &&
           posix_memalign(&block, 64, SIZE) == 0 && block_passed(block);
}

static void *do_nothing(void *unused)
{
    return unused;
}

static bool threads_wrapped(void)
{
    pthread_t thread;

    if (os_spawn(&thread, "pincache-test", do_nothing, NULL))
        return false;
    pthread_join(thread, NULL);
    return passed(WRAPPER_THREAD);
}

bool trust_mappings_wrapped(void)
{
    const int saved_errno = errno;

    passed(0);
    /* None of these calls changes anything. */
    (void)mmap(NULL, 0, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    (void)mremap(NULL, 0, 0, 0);
    sbrk(0);
    shmat(-1, NULL, 0);
    errno = saved_errno;
    return passed(WRAPPER_MMAP | WRAPPER_MREMAP | WRAPPER_SBRK | WRAPPER_SHMAT);
}

_Atomic uint8_t *trust_attach(monitor_listener *report)
{
    monitor_listener *served = NULL;

    if (!&HANDOUTS)
        return NULL;
    /*
     * A second copy of this library has a descriptor of its own, for which our probes say nothing. Pairs with
     * mapped() in the hooks.
     */
    if (!atomic_compare_exchange_strong_explicit(&HANDOUTS.report, &served, report, memory_order_seq_cst,
                                                 memory_order_relaxed) &&
        served != report)
        return NULL;
    return allocators_wrapped() && threads_wrapped() && trust_mappings_wrapped() ? HANDOUTS.trust : NULL;
}

bool trust_probe(int uffd, _Atomic uint8_t *entry)
{
    uint8_t mark = TRUST_CHECKING;

    /* Pairs with the store that ends the last check. */
    if (atomic_exchange_explicit(checking, true, memory_order_acquire))
        return uffd_probe(uffd) == UFFD_IDLE;
    atomic_store_explicit(entry, TRUST_CHECKING, memory_order_relaxed);
    /* Pairs with the kernel's lock between an unmap and the next map: the probe sees the one, or a wrapper our mark. */
    atomic_thread_fence(memory_order_seq_cst);

    const bool idle = uffd_probe(uffd) == UFFD_IDLE;
    WEAK_POINT("before-trust");
    /* Pairs with the load in monitor_trusts(): the phase that it reads next is no older than this probe. */
    atomic_compare_exchange_strong_explicit(entry, &mark, idle ? TRUST_GIVEN : TRUST_NONE, memory_order_seq_cst,
                                            memory_order_relaxed);
    atomic_store_explicit(checking, false, memory_order_release);
    return idle;
}
