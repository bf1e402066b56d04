/* Whether io_uring takes a fixed buffer. */
#include <liburing.h>
#include <pincache/uring.h>
#include <string.h>

#include "checks.h"

static int try_ring(void)
{
    struct io_uring ring;
    struct pincache *cache;
    int error = io_uring_queue_init(1, &ring, 0);

    if (error)
        return error;
    error = pincache_uring_open(&ring, NULL, &cache);
    if (!error)
        error = trial_pin(cache);
    io_uring_queue_exit(&ring);
    return error;
}

static const char *remedy_for(int error)
{
    switch (error) {
    case -EPERM:
    case -EACCES:
        return "Allow the io_uring system calls in the container's seccomp profile, and set the sysctl "
               "kernel.io_uring_disabled to 0.";
    case -ENOMEM:
        return "Raise RLIMIT_MEMLOCK, which all of this user's rings share, with ulimit -l.";
    case -EMFILE:
        return "Raise ulimit -n.";
    default:
        return "Use Linux 5.19 or later, with CONFIG_IO_URING.";
    }
}

void check_uring(void)
{
    const int error = try_ring();

    if (error) {
        report_finding("io_uring", error == -ENOMEM ? STATUS_PROBLEM : STATUS_NOTE,
                       "a fixed buffer cannot be registered (%s)", strerror(-error));
        report_remedy("%s", remedy_for(error));
    } else {
        report_finding("io_uring", STATUS_OK, "a fixed buffer can be registered");
    }
    report_flag("works", !error);
}
