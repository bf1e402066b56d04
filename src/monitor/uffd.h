/* The few things that we ask of a userfaultfd. Calls return 0 (or a count or descriptor) or a negative errno. */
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

/* A non-blocking descriptor that needs no privilege. */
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
 * The probe: whether some thread has begun an event and not yet returned from it. Keeps errno.
 *
 * The kernel makes that check (EAGAIN) before it rejects the empty range (EINVAL). This is not documented, and before
 * Linux 5.15 the first event to finish hid the others, so selftest.c proves it at start-up.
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
