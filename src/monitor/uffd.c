#include "monitor/uffd.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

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
    /* With nothing protected, this mode never takes a fault. Missing-page mode would make pinning fail with EFAULT. */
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
