/*
 * <pincache/uring.h>: regions are entries in a ring's sparse table of fixed buffers.
 *
 * Pins and unpins may run on any thread, so they must not go through the caller's struct io_uring. After
 * io_uring_register_ring_fd(), liburing names the ring by an index into a table of the calling thread, and on another
 * thread that index means another ring, or none. We name the ring by a descriptor of our own.
 */
#include <pincache/uring.h>

#include <fcntl.h>
#include <liburing.h>
#include <stdlib.h>
#include <sys/select.h>
#include <sys/utsname.h>

#include "base/backend.h"
#include "base/bitmap.h"

enum {
    TABLE_SIZE = 16384, /* the most that the kernel allows */
    MAX_IDLE_MS = 2000, /* the default under a memlock limit, which all of a user's processes share */
};

struct uring {
    struct io_uring *ring; /* what liburing is given: &alias, or the caller's ring if that has no descriptor */
    struct io_uring alias; /* holds our descriptor and nothing else, so it serves only for register calls */
    long only_thread;      /* for a ring with no descriptor, the one thread that has its index; else 0 */
    _Atomic uint64_t taken[BITMAP_WORDS(TABLE_SIZE)];
};

/* Before Linux 6.4, an unpinned buffer counts against RLIMIT_MEMLOCK for about a second more. */
static bool kernel_charges_linger(void)
{
    struct utsname system;
    char *rest;

    if (uname(&system))
        return true;
    const long major = strtol(system.release, &rest, 10);
    return major < 6 || (major == 6 && *rest == '.' && strtol(rest + 1, NULL, 10) < 4);
}

/* A copy of @fd, or a negative errno. It gets a high number if one is free, as programs dup2() over low ones. */
static int duplicate(int fd)
{
    const long limit = sysconf(_SC_OPEN_MAX), top = limit > 0 && limit < FD_SETSIZE ? limit : FD_SETSIZE;
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, (int)(top - top / 8));

    if (copy < 0)
        copy = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    return copy < 0 ? -errno : copy;
}

/* Set up uring->ring. The caller may later close its descriptor with io_uring_close_ring_fd(), so we copy it. */
static int attach(struct uring *uring, struct io_uring *ring)
{
    if (ring->ring_fd < 0) {
        uring->ring = ring;
        uring->only_thread = syscall(SYS_gettid);
        return 0;
    }
    const int fd = duplicate(ring->ring_fd);
    if (fd < 0)
        return fd;
    uring->alias = (struct io_uring){.ring_fd = fd, .enter_ring_fd = fd};
    uring->ring = &uring->alias;
    return 0;
}

static void detach(const struct uring *uring)
{
    if (uring->ring == &uring->alias)
        close(uring->alias.ring_fd);
}

/* Whether a call from this thread would reach our ring. */
static bool reachable(const struct uring *uring)
{
    return !uring->only_thread || uring->only_thread == syscall(SYS_gettid);
}

static int set_entry(const struct uring *uring, int index, void *addr, size_t length)
{
    const struct iovec buffer = {addr, length};

    if (!reachable(uring))
        return -EBADF;
    const int result = io_uring_register_buffers_update_tag(uring->ring, (unsigned)index, &buffer, NULL, 1);
    return result < 0 ? result : 0;
}

/*
 * The longest buffer that this kernel takes: 1 GiB, or more on later ones.
 *
 * The kernel checks a buffer's length first, and then whether its end wraps. So a buffer at the very top of the address
 * space gets -EOVERFLOW exactly when its length is allowed, and nothing is pinned either way.
 */
static size_t longest_buffer(const struct uring *uring)
{
    size_t longest = (size_t)1 << 30;

    while (longest < SIZE_MAX / 4 && set_entry(uring, 0, (void *)UINTPTR_MAX, 2 * longest) == -EOVERFLOW)
        longest *= 2;
    return longest;
}

static int uring_pin(void *context, struct pincache_region *region)
{
    struct uring *const uring = context;
    const int index = bitmap_take(uring->taken, BITMAP_WORDS(TABLE_SIZE));

    /* The table is full. -ENOMEM would evict from the siblings too, which cannot help. */
    if (index < 0)
        return -EAGAIN;
    const int error = set_entry(uring, index, region->addr, region->length);
    if (error)
        bitmap_give(uring->taken, (unsigned)index);
    else
        region->handle = (void *)(uintptr_t)index;
    return error;
}

static int uring_unpin(void *context, const struct pincache_region *region)
{
    struct uring *const uring = context;
    const int index = pincache_uring_index(region);
    const int error = set_entry(uring, index, NULL, 0);

    if (!error)
        bitmap_give(uring->taken, (unsigned)index);
    return error;
}

static uint64_t uring_key(void *context, const struct pincache_region *region)
{
    (void)context;
    return (uint64_t)pincache_uring_index(region);
}

static void uring_close(void *context)
{
    struct uring *const uring = context;

    while (reachable(uring) && io_uring_unregister_buffers(uring->ring) == -EINTR)
        continue;
    detach(uring);
    free(uring);
}

/* Take the buffer table of @ring. */
static int uring_create(struct io_uring *ring, struct uring **result)
{
    struct uring *const uring = calloc(1, sizeof(*uring));
    int error = uring ? attach(uring, ring) : -ENOMEM;

    if (!error && (error = io_uring_register_buffers_sparse(uring->ring, TABLE_SIZE)))
        detach(uring);
    if (error)
        free(uring);
    else
        *result = uring;
    return error;
}

int pincache_uring_open(struct io_uring *ring, const struct pincache_config *config, struct pincache **cache)
{
    char device[32];
    struct pincache_backend backend = {
        .struct_size = sizeof(backend),
        .name = "io_uring",
        .device = device,
        .pin = uring_pin,
        .unpin = uring_unpin,
        .key = uring_key,
        .close = uring_close,
        .default_max_bytes = backend_max_bytes(),
        .default_max_idle_ms = backend_memlock_binds() ? MAX_IDLE_MS : 0,
        .max_regions = TABLE_SIZE,
        .flags = PINCACHE_BACKEND_MEMLOCK | (kernel_charges_linger() ? PINCACHE_BACKEND_LINGERS : 0),
    };
    struct pincache_config ours;
    struct uring *uring = NULL;
    int error = ring && cache ? backend_config(&ours, config, &backend) : -EINVAL;

    if (error || (error = uring_create(ring, &uring)))
        return error;
    backend.context = uring;
    backend.max_region_bytes = longest_buffer(uring);
    if (uring->only_thread)
        snprintf(device, sizeof(device), "index%d", ring->enter_ring_fd);
    else
        snprintf(device, sizeof(device), "fd%d", ring->ring_fd);
    /* Only one thread can update such a ring's table, so no thread of the library or of a sibling may try. */
    if (uring->only_thread || ring->flags & IORING_SETUP_SINGLE_ISSUER) {
        backend.flags |= PINCACHE_BACKEND_OWN_THREADS;
        if (ours.reclaim == PINCACHE_RECLAIM_THREAD)
            ours.reclaim = PINCACHE_RECLAIM_MANUAL;
    }
    error = pincache_open(&ours, cache);
    if (error)
        uring_close(uring);
    return error;
}

int pincache_uring_index(const struct pincache_region *region)
{
    return region ? (int)(uintptr_t)region->handle : -EINVAL;
}
