#include "rcu/os.h"

#include <linux/futex.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "common/clock.h"
#include "common/torture.h"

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

void os_unmap(void *memory, size_t size)
{
    munmap(memory, size);
}
