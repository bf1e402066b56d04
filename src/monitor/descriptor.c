#include "monitor/descriptor.h"

#include <errno.h>
#include <stdbool.h>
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

static bool is_same_file(const struct descriptor *descriptor, int fd)
{
    const int saved_errno = errno;
    struct stat file;
    const bool is_open = fstat(fd, &file) == 0;

    errno = saved_errno;
    return is_open && file.st_dev == descriptor->device && file.st_ino == descriptor->inode;
}

int descriptor_verify(struct descriptor *descriptor)
{
    const int fd = descriptor_number(descriptor);

    if (fd < 0 || is_same_file(descriptor, fd))
        return fd;
    atomic_store_explicit(&descriptor->fd, -1, memory_order_relaxed);
    return -1;
}

void descriptor_close(struct descriptor *descriptor)
{
    const int fd = descriptor_verify(descriptor);

    atomic_store_explicit(&descriptor->fd, -1, memory_order_relaxed);
    /* libc's close() is a cancellation point. */
    if (fd >= 0)
        syscall(SYS_close, (long)fd);
}
