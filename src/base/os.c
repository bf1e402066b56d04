#include "base/os.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/torture.h"

THREAD_LOCAL bool os_private_descriptors;

struct launch {
    const char *name;
    void *(*run)(void *);
    void *argument;
    _Atomic uint32_t begun;
};

static void *begin(void *argument)
{
    struct launch *const launch = argument;
    void *(*const run)(void *) = launch->run;

    argument = launch->argument;
    prctl(PR_SET_NAME, launch->name);
    /* Pairs with os_spawn(), whose frame then goes. A wake at a dead address is harmless: every waiter checks again. */
    atomic_store_explicit(&launch->begun, 1, memory_order_release);
    os_wake(&launch->begun);
    return run(argument);
}

int os_spawn(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
    struct launch launch = {name, run, argument, 0};
    sigset_t all, before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const int error = pthread_create(thread, NULL, begin, &launch);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    while (!error && !atomic_load_explicit(&launch.begun, memory_order_acquire))
        os_wait(&launch.begun, 0, 0);
    return -error;
}

void os_wait(_Atomic uint32_t *word, uint32_t expected, int64_t timeout)
{
    const struct timespec span = clock_timespec(timeout);

    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, expected, timeout ? &span : NULL, NULL, 0);
}

void os_wake(_Atomic uint32_t *word)
{
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

void *os_map(size_t size)
{
    if (OUT_OF_MEMORY())
        return NULL;

    const bool huge = size % HUGE_PAGE == 0;
    const size_t slack = huge ? HUGE_PAGE : 0;
    char *memory = mmap(NULL, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    if (memory == MAP_FAILED)
        return NULL;
    if (huge) {
        const size_t head = -(uintptr_t)memory % HUGE_PAGE;

        if (head)
            munmap(memory, head);
        memory += head;
        munmap(memory + size, slack - head);
    }
    /* Either advice also keeps the kernel from joining this to a mapping of the host's, which may be watched. */
    madvise(memory, size, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    return memory;
}

void *os_reserve(size_t size)
{
    /* A mapping that is unlocked while it is small stays so as it grows. */
    void *const seed = os_map(1);

    if (!seed)
        return NULL;
    munlock(seed, 1);
    void *const memory = mremap(seed, 1, size, MREMAP_MAYMOVE);
    if (memory != MAP_FAILED)
        return memory;
    os_unmap(seed, 1);
    return NULL;
}

int os_raise_descriptor(int fd)
{
    enum { CEILING = 1024, STEP = 16 };
    struct rlimit limit = {CEILING, CEILING};

    getrlimit(RLIMIT_NOFILE, &limit);
    const int ceiling = (int)MIN(limit.rlim_cur, CEILING);
    for (int lowest = ceiling - STEP; fd >= 0 && lowest > fd; lowest -= STEP) {
        const int raised = fcntl(fd, F_DUPFD_CLOEXEC, lowest);

        if (raised >= 0 && raised < ceiling) {
            close(fd);
            return raised;
        }
        if (raised >= 0)
            close(raised);
    }
    return fd;
}

void os_unmap(void *memory, size_t size)
{
    munmap(memory, size);
}
