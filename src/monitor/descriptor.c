#include "monitor/descriptor.h"

#include <errno.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/os.h"

int descriptor_keep(struct descriptor *descriptor, int fd)
{
    struct stat file = {0};

    if (fd < 0)
        return fd;
    fd = os_raise_descriptor(fd);
    fstat(fd, &file);
    descriptor->device = file.st_dev;
    descriptor->inode = file.st_ino;
    atomic_store_explicit(&descriptor->fd, fd, memory_order_relaxed);
    return fd;
}

int descriptor_verify(struct descriptor *descriptor)
{
    const int fd = descriptor_number(descriptor);
    struct stat file;

    if (fd < 0 || (fstat(fd, &file) == 0 && file.st_dev == descriptor->device && file.st_ino == descriptor->inode))
        return fd;
    descriptor_abandon(descriptor);
    return -1;
}

void descriptor_close(struct descriptor *descriptor)
{
    const int saved_errno = errno;
    const int fd = descriptor_verify(descriptor);

    descriptor_abandon(descriptor);
    /* libc's close() is a cancellation point. */
    if (fd >= 0)
        syscall(SYS_close, fd);
    errno = saved_errno;
}
