#include "monitor/uffd.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "base/os.h"
#include "base/wait.h"

#ifndef UFFD_USER_MODE_ONLY
#define UFFD_USER_MODE_ONLY 1
#endif
#ifndef UFFD_FEATURE_WP_ASYNC
#define UFFD_FEATURE_WP_ASYNC (1 << 15)
#endif

#define EVENTS \
    (UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP | UFFD_FEATURE_PAGEFAULT_FLAG_WP)

int uffd_open(void)
{
    const long uffd = syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);

    if (uffd >= 0)
        return (int)uffd;
    return errno == EINVAL ? -EOPNOTSUPP : -errno;
}

static bool ask_for(int uffd, uint64_t features)
{
    return ioctl(uffd, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API, .features = features}) == 0;
}

int uffd_handshake(int uffd)
{
    /* A handshake that the kernel refuses may be tried again. */
    if (ask_for(uffd, EVENTS | UFFD_FEATURE_WP_ASYNC))
        return 1;
    if (ask_for(uffd, EVENTS))
        return 0;
    return errno == EINVAL ? -EOPNOTSUPP : -errno;
}

int uffd_register(int uffd, struct range range)
{
    /* We protect no page, so this mode never sends a fault. Missing-page mode would make pinning fail with EFAULT. */
    struct uffdio_register watch = {.range = {range.start, range.end - range.start}, .mode = UFFDIO_REGISTER_MODE_WP};

    return ioctl(uffd, UFFDIO_REGISTER, &watch) ? -errno : 0;
}

int uffd_unregister(int uffd, struct range range)
{
    return ioctl(uffd, UFFDIO_UNREGISTER, &(struct uffdio_range){range.start, range.end - range.start}) ? -errno : 0;
}

bool uffd_read(int uffd, struct uffd_msg *event)
{
    return syscall(SYS_read, uffd, event, sizeof(*event)) > 0;
}

#define SELFTEST_LIMIT (10 * SECOND)

/* A thread of uffd_selftest(). */
struct unmapper {
    pthread_t thread;
    volatile char *page; /* its first byte is 1 until it is unmapped */
    size_t size;
    _Atomic bool done;
};

static void *unmap_page(void *argument)
{
    struct unmapper *const unmapper = argument;

    /*
     * Mapping over the page sends an unmap event but leaves the address readable, so probe_is_sound() can see the byte
     * turn to 0. The call is raw because a wrapper of mmap might take a lock, and serialise the two threads.
     */
    syscall(SYS_mmap, unmapper->page, unmapper->size, (long)PROT_READ, (long)(MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED),
            -1L, 0L);
    /* Pairs with is_done(): the kernel has stopped counting this event. */
    atomic_store_explicit(&unmapper->done, true, memory_order_release);
    return NULL;
}

static bool is_done(const struct unmapper *unmapper)
{
    return atomic_load_explicit(&unmapper->done, memory_order_acquire);
}

/* Read one event, and wait until @count threads have returned. */
static bool let_one_go(int uffd, const struct unmapper pair[2], int count)
{
    struct wait wait = wait_for(SELFTEST_LIMIT);
    struct uffd_msg event;

    while (!uffd_read(uffd, &event))
        if (!wait_pause(&wait))
            return false;
    while (is_done(&pair[0]) + is_done(&pair[1]) < count)
        if (!wait_pause(&wait))
            return false;
    return event.event == UFFD_EVENT_UNMAP;
}

static bool probe_is_sound(int uffd, const struct unmapper pair[2])
{
    for (struct wait wait = wait_for(SELFTEST_LIMIT); *pair[0].page || *pair[1].page;)
        if (!wait_pause(&wait))
            return false;
    return uffd_probe(uffd) == UFFD_IN_FLIGHT && let_one_go(uffd, pair, 1) && uffd_probe(uffd) == UFFD_IN_FLIGHT &&
           let_one_go(uffd, pair, 2) && uffd_probe(uffd) == UFFD_IDLE;
}

/* After a failure the thread may still be waiting for its event to be read. */
static void join(int uffd, const struct unmapper *unmapper)
{
    struct uffd_msg event;

    for (struct wait wait = wait_for(FOREVER); !is_done(unmapper); wait_pause(&wait))
        uffd_read(uffd, &event);
    os_join(unmapper->thread);
}

int uffd_selftest(int uffd)
{
    const size_t size = (size_t)getpagesize();
    char *const pages = os_map(2 * size);
    size_t started = 0;

    if (!pages)
        return -ENOMEM;
    struct unmapper pair[2] = {{.page = pages, .size = size}, {.page = pages + size, .size = size}};
    const struct range both = {(uintptr_t)pages, (uintptr_t)pages + 2 * size};
    pages[0] = pages[size] = 1;

    int error = uffd_register(uffd, both);
    if (error == -EINVAL || (!error && uffd_probe(uffd) != UFFD_IDLE))
        error = -EOPNOTSUPP;
    for (; !error && started < 2; started += !error)
        error = os_spawn(&pair[started].thread, "pincache-test", unmap_page, &pair[started]);
    if (!error && !probe_is_sound(uffd, pair))
        error = -EOPNOTSUPP;
    for (size_t i = 0; i < started; i++)
        join(uffd, &pair[i]);

    /* Unmapping a page that is still watched would block, since nobody would read the event. */
    uffd_unregister(uffd, both);
    os_unmap(pages, 2 * size);
    return error;
}
