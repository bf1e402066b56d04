/* Linked into the torture build of the library. The linker's --wrap sends the library's calls to the wrappers here. */
#include "taps.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stddef.h>
#include <sys/syscall.h>

#include "base/compiler.h"
#include "base/torture.h"

#define WRAP(type, name, ...)                               \
    type real_##name(__VA_ARGS__) __asm__("__real_" #name); \
    type wrap_##name(__VA_ARGS__) __asm__("__wrap_" #name); \
    type wrap_##name(__VA_ARGS__)

static _Atomic(const struct torture_taps *) installed;
static THREAD_LOCAL unsigned locks_held;

void pincache_torture_install(const struct torture_taps *taps)
{
    /* Pairs with current_taps(). */
    atomic_store_explicit(&installed, taps, memory_order_release);
}

static const struct torture_taps *current_taps(void)
{
    return atomic_load_explicit(&installed, memory_order_acquire);
}

unsigned pincache_torture_locks_held(void)
{
    return locks_held;
}

void torture_weak_point(const char *name)
{
    const struct torture_taps *const taps = current_taps();

    if (taps && taps->weak_point) {
        const int saved_errno = errno;

        taps->weak_point(name);
        errno = saved_errno;
    }
}

bool torture_out_of_memory(void)
{
    const struct torture_taps *const taps = current_taps();

    return taps && taps->out_of_memory && taps->out_of_memory();
}

WRAP(int, pthread_mutex_lock, pthread_mutex_t *mutex)
{
    torture_weak_point("lock");
    const int error = real_pthread_mutex_lock(mutex);
    locks_held += !error;
    torture_weak_point("locked");
    return error;
}

WRAP(int, pthread_mutex_trylock, pthread_mutex_t *mutex)
{
    const int error = real_pthread_mutex_trylock(mutex);

    locks_held += !error;
    return error;
}

WRAP(int, pthread_mutex_unlock, pthread_mutex_t *mutex)
{
    locks_held--;
    return real_pthread_mutex_unlock(mutex);
}

WRAP(int, poll, struct pollfd *wanted, nfds_t count, int timeout)
{
    const int result = real_poll(wanted, count, timeout);

    torture_weak_point("polled");
    return result;
}

/* syscall() is variadic, but x86-64 and arm64 both pass such arguments in the same way as fixed ones. */
WRAP(long, syscall, long number, long a, long b, long c, long d, long e, long f)
{
    const long result = real_syscall(number, a, b, c, d, e, f);

    if (number == SYS_membarrier)
        torture_weak_point("membarrier");
    return result;
}
