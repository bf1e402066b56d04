#include "rcu/os.h"

#include <linux/futex.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/mman.h>

#include "common/clock.h"

int os_spawn(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
    sigset_t all, before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!error)
        pthread_setname_np(*thread, name);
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

void os_unmap(void *memory, size_t size)
{
    munmap(memory, size);
}
