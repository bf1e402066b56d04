#include "base/os.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <linux/futex.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/sanitizer.h"
#include "base/torture.h"
#include "base/wait.h"

#ifndef SYS_close_range
#define SYS_close_range 436
#endif
#ifndef CLOSE_RANGE_UNSHARE
#define CLOSE_RANGE_UNSHARE 2
#endif

THREAD_LOCAL bool os_private_descriptors;

#define STACK_SIZE ((size_t)1 << 20)

/* A whole number of pages on every supported machine. */
#define GUARD_SIZE ((size_t)64 << 10)

/* As they were when the library was loaded. The set can hold the 8,192 CPUs that Linux allows. */
static cpu_set_t process_cpus[8192 / CPU_SETSIZE];
static size_t tls_size;

/* A thread's mapping holds, from the bottom: a guard, the stack with libc's static TLS at its top, and this struct. */
struct thread {
    _Alignas(CACHE_LINE) char *mapping;
    size_t size;
    const char *name;
    void *(*run)(void *);
    void *argument;
    _Atomic uint32_t id; /* 0 until it runs */
};

static int add_tls(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void)size;
    (void)unused;
    for (size_t i = 0; i < object->dlpi_phnum; i++)
        if (object->dlpi_phdr[i].p_type == PT_TLS)
            tls_size += object->dlpi_phdr[i].p_memsz + 2 * object->dlpi_phdr[i].p_align;
    return 0;
}

__attribute__((constructor(101))) static void note_process(void)
{
    sched_getaffinity(getpid(), sizeof(process_cpus), process_cpus);
    dl_iterate_phdr(add_tls, NULL);
}

static void *begin_thread(void *argument)
{
    struct thread *const self = argument;

    prctl(PR_SET_NAME, self->name);
    /*
     * Affinity comes first: at normal priority, the thread could starve on the CPU of a real-time poller. Both may
     * fail.
     */
    sched_setaffinity(0, sizeof(process_cpus), process_cpus);
    pthread_setschedparam(pthread_self(), SCHED_OTHER, &(struct sched_param){0});
    /* Pairs with the load in os_spawn(), whose caller may then free the name. */
    os_notify(&self->id, (uint32_t)syscall(SYS_gettid));
    self->run(self->argument);
    return self;
}

/* Returns 0 or a positive errno. */
static int create(pthread_t *thread, struct thread *self)
{
    char *const stack = self->mapping + GUARD_SIZE;
    pthread_attr_t attributes;
    sigset_t all, before;

    if (mprotect(self->mapping, GUARD_SIZE, PROT_NONE))
        return EAGAIN;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stack, (size_t)((char *)self - stack) / GUARD_SIZE * GUARD_SIZE);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const int error = pthread_create(thread, &attributes, begin_thread, self);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return error;
}

int os_spawn(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
    /* One more GUARD_SIZE is for libc's own data, and one for struct thread. */
    const size_t size = roundup(STACK_SIZE + tls_size, GUARD_SIZE) + 3 * GUARD_SIZE;
    char *const mapping = os_reserve(size);

    if (!mapping)
        return -EAGAIN;
    struct thread *const self = (struct thread *)(mapping + size) - 1;
    *self = (struct thread){mapping, size, name, run, argument, 0};

    const int error = create(thread, self);
    if (error)
        os_unmap(mapping, size);
    while (!error && !atomic_load_explicit(&self->id, memory_order_acquire))
        os_wait(&self->id, 0, 0);
    return -error;
}

void os_join(pthread_t thread)
{
    void *result = NULL;
    int cancel_state;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    pthread_join(thread, &result);
    pthread_setcancelstate(cancel_state, NULL);

    const struct thread *const self = result;
    if (!self)
        return;
    /*
     * pthread_join() returns while the kernel still lists the thread, which would fail an unshare(CLONE_NEWUSER). The
     * wait is bounded, as a tracer can keep the thread listed.
     */
    const uint32_t id = atomic_load_explicit(&self->id, memory_order_relaxed);
    for (struct wait wait = wait_for(SECOND); syscall(SYS_tgkill, getpid(), id, 0) == 0 && wait_pause(&wait);)
        continue;
    os_unmap(self->mapping, self->size);
}

void os_wait(_Atomic uint32_t *word, uint32_t expected, int64_t timeout)
{
    const struct timespec span = clock_timespec(timeout);

    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, expected, timeout ? &span : NULL, NULL, 0);
}

void os_notify(_Atomic uint32_t *word, uint32_t bits)
{
    /* Both pair with the exchange in os_await(): the sleeper sees the caller's work, or we see the bits cleared. */
    if (bits & ~atomic_load_explicit(word, memory_order_seq_cst) &&
        bits & ~atomic_fetch_or_explicit(word, bits, memory_order_seq_cst)) {
        const int saved_errno = errno;

        syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
        errno = saved_errno;
    }
}

uint32_t os_await(_Atomic uint32_t *word, int64_t until)
{
    const int64_t now = clock_now();

    if (now < until)
        os_wait(word, 0, until == FOREVER ? 0 : until - now);
    return atomic_exchange_explicit(word, 0, memory_order_seq_cst);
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
    /* TSan does not see mremap(), and would report races with the address's last user. It ignores mlockall() anyway. */
    if (runtime_tsan_release != NULL)
        return os_map(size);

    /* Map one page, unlock it, and grow it. mremap() keeps a mapping unlocked, whatever mlockall() has asked for. */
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
            syscall(SYS_close, (long)fd);
            return raised;
        }
        if (raised >= 0)
            syscall(SYS_close, (long)raised);
    }
    return fd;
}

/* Close the descriptors from @first up to but not including @end. */
static void close_between(int first, int end)
{
    enum { DEFAULT_NR_OPEN = 1 << 20 };
    struct rlimit limit = {DEFAULT_NR_OPEN, DEFAULT_NR_OPEN};

    if (first >= end || syscall(SYS_close_range, (long)first, end - 1L, 0L) == 0)
        return;
    getrlimit(RLIMIT_NOFILE, &limit);
    end = MIN(end, (int)MIN(limit.rlim_cur, DEFAULT_NR_OPEN));
    for (long fd = first; fd < end; fd++)
        syscall(SYS_close, fd);
}

int os_unshare_descriptors(int keep)
{
    /* A sanitizer that finds a fault on this thread needs stderr to say so. */
    const int first = TSAN_BUILD || ASAN_BUILD ? STDERR_FILENO + 1 : 0;
    const int past = MAX(first, keep + 1);

    /* Linux before 5.9 lacks the first call, and containers forbid the second. */
    if (syscall(SYS_close_range, (long)past, (long)INT_MAX, (long)CLOSE_RANGE_UNSHARE) && unshare(CLONE_FILES))
        return -errno;
    os_private_descriptors = true;
    close_between(past, INT_MAX);
    close_between(first, keep);
    return 0;
}

void os_unmap(void *memory, size_t size)
{
    munmap(memory, size);
}
