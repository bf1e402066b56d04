/* Whether the kernel monitor works, and how fast. */
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "checks.h"
#include "monitor/maps.h"

#define HOOKS "libpincache-hooks" SONAME_SUFFIX

struct diagnosis {
    const char *cause, *remedy;
};

static struct diagnosis diagnose(int error)
{
    switch (error) {
    case -EPERM:
    case -EACCES:
        return (struct diagnosis){"userfaultfd is forbidden", "Allow the userfaultfd system call in the container's "
                                                              "seccomp profile or the security policy."};
    case -ENOSYS:
        return (struct diagnosis){"there is no userfaultfd",
                                  "Use a kernel with CONFIG_USERFAULTFD, and no sandbox or emulator that hides it."};
    case -EOPNOTSUPP:
        return (struct diagnosis){"this kernel's userfaultfd cannot report unmaps reliably",
                                  "Use Linux 5.14 or later (6.10 on arm64)."};
    case -ENOENT:
        return (struct diagnosis){"/proc is missing", "Mount /proc."};
    default:
        return (struct diagnosis){"it cannot start", "Check ulimit -n, -u and -v."};
    }
}

static bool finds_mappings_quickly(void)
{
    const int maps = maps_open();
    struct mapping mapping;

    if (maps < 0)
        return false;
    const bool known = maps_query(maps, (uintptr_t)&mapping, &mapping) == 0;
    close(maps);
    return known;
}

static void check_mappings(void)
{
    if (finds_mappings_quickly()) {
        report_finding("mappings", STATUS_OK, "a miss finds its mapping with one call");
    } else {
        report_finding("mappings", STATUS_NOTE, "a miss reads /proc/self/maps, which is slow with many mappings");
        report_remedy("Use Linux 6.11 or later, or PINCACHE_STABLE for buffers that the program owns.");
    }
}

/* The hooks are installed beside the library, in which the version's text lies. */
static void advise_hooks(void)
{
    Dl_info library;
    char *const path = dladdr(pincache_version(), &library) ? realpath(library.dli_fname, NULL) : NULL;
    const int directory = path ? (int)(strrchr(path, '/') + 1 - path) : 0;

    report_remedy("Link the program with -lpincache-hooks, or run it with LD_PRELOAD=%.*s" HOOKS, directory,
                  path ? path : "");
    free(path);
}

static void check_hooks(bool in_force)
{
    if (in_force) {
        report_finding("hooks", STATUS_OK, "libpincache-hooks is in force, so hits need no system call");
    } else if (dlopen(HOOKS, RTLD_LAZY | RTLD_NOLOAD)) {
        report_finding("hooks", STATUS_PROBLEM,
                       "libpincache-hooks is loaded, but calls get past it, so each hit makes a system call");
        report_remedy("Put it first in LD_PRELOAD, before any allocator or other hooks.");
    } else {
        report_finding("hooks", STATUS_NOTE, "libpincache-hooks is not loaded, so each hit makes a system call");
        advise_hooks();
    }
    report_flag("in_force", in_force);
}

void check_monitor(void)
{
    struct pincache_stats stats;
    const int error = trial_stats(PINCACHE_MONITOR_KERNEL, &stats);

    if (error) {
        report_finding("monitor", STATUS_PROBLEM,
                       "the kernel monitor does not work, so by default memory is registered for each use: %s (%s)",
                       diagnose(error).cause, strerror(-error));
        report_remedy("%s Programs that use PINCACHE_MONITOR_HOST or PINCACHE_STABLE do not need it.",
                      diagnose(error).remedy);
    } else {
        report_finding("monitor", STATUS_OK, "the kernel monitor works, so private anonymous memory is cached");
    }
    report_flag("works", !error);
    if (!error) {
        check_hooks(stats.hooks);
        check_mappings();
    }
}
