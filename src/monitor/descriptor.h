/*
 * A descriptor of the library's in the table that the program's threads share.
 *
 * The program may close it, as closefrom() does, and then open a file of its own under the same number. So we give it a
 * high number, and recognise it by its device and inode. Once we find it closed, we never use that number again.
 */
#ifndef MONITOR_DESCRIPTOR_H
#define MONITOR_DESCRIPTOR_H

#include <stdatomic.h>
#include <sys/types.h>

struct descriptor {
    _Atomic int fd; /* or -1 */
    dev_t device;
    ino_t inode;
};

/* Take ownership of @fd and move it to a high number, which is returned. A negative errno in @fd is passed through. */
int descriptor_keep(struct descriptor *descriptor, int fd);

/* Its number, or -1 if the program has closed it. One system call; keeps errno. */
int descriptor_verify(struct descriptor *descriptor);

/* Close it, unless the program has. Keeps errno, and is safe in the child of a fork. */
void descriptor_close(struct descriptor *descriptor);

/* Its number when it was last verified, or -1. */
static inline int descriptor_number(const struct descriptor *descriptor)
{
    return atomic_load_explicit(&descriptor->fd, memory_order_relaxed);
}

#endif
