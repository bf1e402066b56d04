#include "monitor/uffd.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

int uffd_open(void)
{
    const long uffd = syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);

    if (uffd >= 0)
        return (int)uffd;
    return errno == EINVAL ? -EOPNOTSUPP : -errno;
}

int uffd_handshake(int uffd)
{
    struct uffdio_api api = {
        .api = UFFD_API,
        .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP |
                    UFFD_FEATURE_PAGEFAULT_FLAG_WP,
    };

    if (ioctl(uffd, UFFDIO_API, &api) == 0)
        return 0;
    return errno == EINVAL ? -EOPNOTSUPP : -errno;
}

int uffd_register(int uffd, uintptr_t start, uintptr_t end)
{
    /* With nothing protected, this mode never takes a fault. Missing-page mode would make pinning fail with EFAULT. */
    struct uffdio_register watch = {.range = {start, end - start}, .mode = UFFDIO_REGISTER_MODE_WP};

    return ioctl(uffd, UFFDIO_REGISTER, &watch) ? -errno : 0;
}

int uffd_read(int uffd, struct uffd_msg *event)
{
    const long bytes = syscall(SYS_read, uffd, event, sizeof(*event));

    if (bytes >= 0)
        return bytes != 0;
    return errno == EAGAIN || errno == EINTR ? 0 : -errno;
}
