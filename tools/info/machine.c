/* What the processor, the kernel and the process's limits allow. */
#include <linux/membarrier.h>
#include <sys/utsname.h>

#include "base/backend.h"
#include "checks.h"
#include "tree/reach.h"

/* Below this, a few buffers of an ordinary size already evict each other. */
#define AMPLE_MEMLOCK ((rlim_t)64 << 20)

#ifdef __x86_64__
#define VECTOR_PATH "avx2"
#else
#define VECTOR_PATH "neon"
#endif

void check_version(void)
{
    struct utsname system = {0};

    uname(&system);
    report_finding("version", STATUS_OK, "pincache %s on Linux %s, %s", pincache_version(), system.release,
                   system.machine);
    report_text("kernel", system.release);
    report_text("machine", system.machine);
}

void check_vector(void)
{
    if (reach_vector_works()) {
        report_finding("vector", STATUS_OK, "the tree is searched with " VECTOR_PATH);
    } else {
        report_finding("vector", STATUS_NOTE, "the tree is searched with scalar code, which slows misses a little");
        report_remedy("In a virtual machine, pass the processor's AVX2 on to the guest.");
    }
    report_text("path", reach_vector_works() ? VECTOR_PATH : "scalar");
}

void check_membarrier(void)
{
    if (syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0) {
        report_finding("membarrier", STATUS_OK, "hits need no memory fence");
    } else {
        report_finding("membarrier", STATUS_NOTE, "each hit needs a memory fence (%s)", strerror(errno));
        report_remedy("Allow the membarrier system call in the container's seccomp profile.");
    }
}

void check_memlock(void)
{
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};

    getrlimit(RLIMIT_MEMLOCK, &limit);
    const bool binds =
        limit.rlim_cur != RLIM_INFINITY && limit.rlim_cur <= backend_max_bytes() && !backend_may_pass_memlock();
    const struct amount_text soft = bytes_text(limit.rlim_cur);

    if (!binds)
        report_finding("memlock", STATUS_OK, "RLIMIT_MEMLOCK is %s%s", soft.text,
                       limit.rlim_cur == RLIM_INFINITY ? "" : ", but does not bind this process");
    else
        report_finding("memlock", limit.rlim_cur < AMPLE_MEMLOCK ? STATUS_PROBLEM : STATUS_NOTE,
                       "RLIMIT_MEMLOCK is %s: a larger request fails, and a larger working set keeps missing",
                       soft.text);
    if (binds && limit.rlim_max > limit.rlim_cur)
        report_remedy("Raise it to the hard limit, %s, with: ulimit -l hard", bytes_text(limit.rlim_max).text);
    else if (binds)
        report_remedy("Raise the hard limit: memlock in /etc/security/limits.conf, LimitMEMLOCK=infinity for a systemd "
                      "service, or --ulimit memlock=-1 for Docker.");
    report_limit("soft", limit.rlim_cur);
    report_limit("hard", limit.rlim_max);
    report_flag("binds", binds);
}
