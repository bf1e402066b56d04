/* <pincache/uring.h>: regions are entries in a ring's sparse table of fixed buffers. */
#include <pincache/uring.h>

#include <liburing.h>
#include <stdlib.h>
#include <sys/utsname.h>

#include "base/backend.h"
#include "base/bitmap.h"

/* The most that the kernel allows. */
enum { TABLE_SIZE = 16384 };

struct uring {
    struct io_uring *ring;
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

static int set_entry(const struct uring *uring, int index, void *addr, size_t length)
{
    const struct iovec buffer = {addr, length};
    const int result = io_uring_register_buffers_update_tag(uring->ring, (unsigned)index, &buffer, NULL, 1);

    return result < 0 ? result : 0;
}

static int uring_pin(void *context, struct pincache_region *region)
{
    struct uring *const uring = context;
    const int index = bitmap_take(uring->taken, BITMAP_WORDS(TABLE_SIZE));

    /* Not -ENOMEM: evicting from the siblings would not help. */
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

    if (error)
        return error;
    bitmap_give(uring->taken, (unsigned)index);
    return 0;
}

static void uring_close(void *context)
{
    struct uring *const uring = context;

    while (io_uring_unregister_buffers(uring->ring) == -EINTR)
        continue;
    free(uring);
}

int pincache_uring_open(struct io_uring *ring, const struct pincache_config *config, struct pincache **cache)
{
    struct pincache_backend backend = {
        .struct_size = sizeof(backend),
        .name = "io_uring",
        .pin = uring_pin,
        .unpin = uring_unpin,
        .close = uring_close,
        .default_max_bytes = backend_max_bytes(),
        .flags = PINCACHE_BACKEND_MEMLOCK | (kernel_charges_linger() ? PINCACHE_BACKEND_LINGERS : 0),
    };
    struct pincache_config ours;
    int error = ring && cache ? backend_config(&ours, config, &backend) : -EINVAL;

    if (error)
        return error;
    /* The kernel takes updates from the issuer alone, and a background thread is not it. */
    if (ring->flags & IORING_SETUP_SINGLE_ISSUER) {
        backend.flags |= PINCACHE_BACKEND_OWN_THREADS;
        if (ours.reclaim == PINCACHE_RECLAIM_THREAD)
            ours.reclaim = PINCACHE_RECLAIM_MANUAL;
    }

    struct uring *const uring = backend.context = calloc(1, sizeof(*uring));
    if (!uring)
        return -ENOMEM;
    uring->ring = ring;
    error = io_uring_register_buffers_sparse(ring, TABLE_SIZE);
    if (error) {
        free(uring);
        return error;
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
