/* What the processor, the kernel and the process's limits allow. */
#include <linux/membarrier.h>
#include <stdlib.h>
#include <sys/utsname.h>

#include "base/backend.h"
#include "checks.h"
#include "tree/reach.h"

/* Below this, a few buffers of an ordinary size already evict each other. */
#define AMPLE_MEMLOCK ((rlim_t)64 << 20)

#define HEADROOM "To leave headroom for queues, set the environment variable PINCACHE_MAX_BYTES below the limit."

#ifdef __x86_64__
#define VECTOR_PATH "avx2"
#else
#define VECTOR_PATH "neon"
#endif

void check_version(void)
{
    struct utsname system = {0};

    uname(&system);
    finding("version", STATUS_OK, "pincache %s on Linux %s, %s", pincache_version(), system.release, system.machine);
    finding_text("kernel", system.release);
    finding_text("machine", system.machine);
}

/* Goes by the kernel's version, as a trial would need a real device. */
void check_mprotect(void)
{
    struct utsname system = {0};
    char *rest;

    uname(&system);
    const long major = strtol(system.release, &rest, 10), minor = *rest ? strtol(rest + 1, NULL, 10) : 0;
    if (major > 5 || (major == 5 && minor >= 19)) {
        finding("mprotect", STATUS_OK, "a pinned page stays in place across mprotect");
    } else {
        finding("mprotect", STATUS_NOTE,
                "before Linux 5.19, a write to a pinned page that was made read-only and then writable again may copy "
                "it, which leaves any registration stale with no event");
        finding_remedy(
            "Use Linux 5.19 or later, or have the program call pincache_invalidate() after such an mprotect.");
    }
}

void check_vector(void)
{
    if (reach_vector_works()) {
        finding("vector", STATUS_OK, "the tree is searched with " VECTOR_PATH);
    } else {
        finding("vector", STATUS_NOTE, "the tree is searched with scalar code, which slows misses a little");
        finding_remedy("In a virtual machine, pass the processor's AVX2 on to the guest.");
    }
    finding_text("path", reach_vector_works() ? VECTOR_PATH : "scalar");
}

void check_membarrier(void)
{
    if (syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0) {
        finding("membarrier", STATUS_OK, "hits need no memory fence");
    } else {
        finding("membarrier", STATUS_NOTE, "each hit needs a memory fence (%s)", strerror(errno));
        finding_remedy("Allow the membarrier system call in the container's seccomp profile.");
    }
}

void check_memlock(void)
{
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};

    getrlimit(RLIMIT_MEMLOCK, &limit);
    const bool binds = backend_memlock_binds();
    const struct size_text soft = bytes_text(limit.rlim_cur);

    if (!binds)
        finding("memlock", STATUS_OK, "RLIMIT_MEMLOCK is %s%s", soft.text,
                limit.rlim_cur == RLIM_INFINITY ? "" : ", but does not bind this process");
    else
        finding("memlock", limit.rlim_cur < AMPLE_MEMLOCK ? STATUS_PROBLEM : STATUS_NOTE,
                "RLIMIT_MEMLOCK is %s: a larger request fails, and a larger working set keeps missing; idle regions "
                "may fill it, and then a new queue pair or completion queue, which is charged too, fails",
                soft.text);
    if (binds && limit.rlim_max > limit.rlim_cur)
        finding_remedy("Raise it to the hard limit, %s, with ulimit -l hard. " HEADROOM,
                       bytes_text(limit.rlim_max).text);
    else if (binds)
        finding_remedy(
            "Raise the hard limit: memlock in /etc/security/limits.conf, LimitMEMLOCK=infinity for a systemd "
            "service, or --ulimit memlock=-1 for Docker. " HEADROOM);
    finding_limit("soft", limit.rlim_cur);
    finding_limit("hard", limit.rlim_max);
    finding_flag("binds", binds);
}
