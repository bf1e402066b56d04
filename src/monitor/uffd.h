/* The few things that we ask of a userfaultfd. Calls return 0 (or a count or descriptor) or a negative errno. */
#ifndef MONITOR_UFFD_H
#define MONITOR_UFFD_H

#include <errno.h>
#include <linux/userfaultfd.h>
#include <stdint.h>
#include <sys/ioctl.h>

/* A non-blocking descriptor that needs no privilege. */
int uffd_open(void);

/* Ask for unmap, discard and remap events. */
int uffd_handshake(int uffd);

/* Watch [start, end). */
int uffd_register(int uffd, uintptr_t start, uintptr_t end);

/* Read one event, which lets the thread that caused it go on. Returns 1, or 0 if there is none. */
int uffd_read(int uffd, struct uffd_msg *event);

enum uffd_traffic { UFFD_IDLE, UFFD_IN_FLIGHT, UFFD_BROKEN };

/*
 * Whether some thread has begun an event and not yet returned from it. Keeps errno.
 *
 * The kernel makes that check (EAGAIN) before it rejects the empty range (EINVAL). This is not documented, and before
 * Linux 5.14 the first event to finish hid the others, so selftest.c proves it at start-up.
 */
static inline enum uffd_traffic uffd_probe(int uffd)
{
    static const struct uffdio_writeprotect nothing;
    int *const error = &errno;
    const int saved = *error;
    const int answer = ioctl(uffd, UFFDIO_WRITEPROTECT, &nothing) ? *error : 0;

    *error = saved;
    return answer == EINVAL ? UFFD_IDLE : answer == EAGAIN ? UFFD_IN_FLIGHT : UFFD_BROKEN;
}

/* selftest.c: prove uffd_probe() on a descriptor that watches nothing yet, and that nobody else reads. */
int uffd_selftest(int uffd);

#endif
