/* Whether io_uring takes a fixed buffer, and of which kinds of memory. */
#include <liburing.h>
#include <pincache/uring.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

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

/* Whether io_uring takes @byte as a fixed buffer. No cache is used, as only the kernel decides that. */
static bool takes(void *byte)
{
    struct io_uring ring;

    if (byte == MAP_FAILED || io_uring_queue_init(1, &ring, 0))
        return false;
    const bool taken = io_uring_register_buffers(&ring, &(struct iovec){byte, 1}, 1) == 0;
    io_uring_unregister_buffers(&ring);
    io_uring_queue_exit(&ring);
    return taken;
}

static bool takes_mapping(int protection, int flags)
{
    void *const byte = mmap(NULL, 1, protection, flags | MAP_ANONYMOUS, -1, 0);
    const bool taken = takes(byte);

    munmap(byte, 1);
    return taken;
}

static void show_what_it_takes(void)
{
    static char initialised = 1;
    const bool read_only = takes_mapping(PROT_READ, MAP_PRIVATE), data = takes(&initialised);
    const bool shared = takes_mapping(PROT_READ | PROT_WRITE, MAP_SHARED);

    finding("io_uring", STATUS_OK,
            "a fixed buffer can be registered, but not in a shared mapping of a file on disk%s%s%s",
            read_only ? "" : ", nor in read-only memory", data ? "" : ", nor in initialised static data",
            shared ? "" : ", nor in shared memory");
    finding_flag("read_only", read_only);
    finding_flag("data", data);
    finding_flag("shared", shared);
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
        finding("io_uring", error == -ENOMEM ? STATUS_PROBLEM : STATUS_NOTE, "a fixed buffer cannot be registered (%s)",
                strerror(-error));
        finding_remedy("%s", remedy_for(error));
    } else {
        show_what_it_takes();
    }
    finding_flag("works", !error);
}
