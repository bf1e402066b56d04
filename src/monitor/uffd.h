/* The calls that we make on a userfaultfd. Those that return an int return a negative errno on failure. */
#ifndef MONITOR_UFFD_H
#define MONITOR_UFFD_H

#include <errno.h>
#include <linux/userfaultfd.h>
#include <stdint.h>
#include <sys/ioctl.h>

#include "monitor/ranges.h"

/* The headers of Linux 4.18 lack write-protect mode. */
#ifndef UFFDIO_WRITEPROTECT
struct uffdio_writeprotect {
    struct uffdio_range range;
    uint64_t mode;
};

#define UFFDIO_WRITEPROTECT _IOWR(UFFDIO, 0x06, struct uffdio_writeprotect)
#endif

/* Open a non-blocking userfaultfd, of the kind that needs no privilege. */
int uffd_open(void);

/* Ask for unmap, discard and remap events. Returns 1 if mappings of files can be watched too (Linux 6.7), else 0. */
int uffd_handshake(int uffd);

/* Start and stop watching @range. */
int uffd_register(int uffd, struct range range);
int uffd_unregister(int uffd, struct range range);

/* Read one event, which lets the thread that caused it go on. Returns whether there was one. */
bool uffd_read(int uffd, struct uffd_msg *event);

enum uffd_traffic { UFFD_IDLE, UFFD_IN_FLIGHT, UFFD_BROKEN };

/*
 * The probe: whether some thread is in a system call that has sent an event, or is about to. Keeps errno.
 *
 * It asks to write-protect an empty range. The kernel fails that with EAGAIN while an event is in flight, and only
 * otherwise rejects the range with EINVAL. This order is not documented. And before Linux 5.15, the first of several
 * events to finish hid the others. So uffd_selftest() tests the probe at start-up.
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

/*
 * Test the probe: two threads each unmap a watched page, and it must say UFFD_IN_FLIGHT until both have returned, and
 * UFFD_IDLE after that. @uffd must watch nothing yet and have no other reader. Returns -EOPNOTSUPP if the test fails.
 */
int uffd_selftest(int uffd);

#endif
