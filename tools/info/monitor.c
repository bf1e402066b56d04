/* Whether the kernel monitor and the hooks work, how fast, and what watching costs the program. */
#include <dlfcn.h>
#include <errno.h>
#include <glob.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "checks.h"
#include "monitor/maps.h"

#define HOOKS "libpincache-hooks" SONAME_SUFFIX

struct explanation {
    const char *cause, *remedy;
};

static struct explanation explain(int error)
{
    switch (error) {
    case -EPERM:
    case -EACCES:
        return (struct explanation){"userfaultfd is forbidden", "Allow the userfaultfd system call in the container's "
                                                                "seccomp profile or the security policy."};
    case -ENOSYS:
        return (struct explanation){"there is no userfaultfd",
                                    "Use a kernel with CONFIG_USERFAULTFD, and no sandbox or emulator that hides it."};
    case -EOPNOTSUPP:
        return (struct explanation){"this kernel's userfaultfd cannot report unmaps reliably",
                                    "Use Linux 5.15 or later (6.10 on arm64)."};
    case -ENOENT:
        return (struct explanation){"/proc is missing", "Mount /proc."};
    default:
        return (struct explanation){"it cannot start", "Check ulimit -n, -u and -v."};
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
        finding("mappings", STATUS_OK, "a miss finds its mapping with one call");
    } else {
        finding("mappings", STATUS_NOTE, "a miss reads /proc/self/maps, which is slow with many mappings");
        finding_remedy("Use Linux 6.11 or later, or the C constant PINCACHE_STABLE for buffers that the program owns.");
    }
}

/* The hooks are installed beside the library, which is found by the address of its version string. */
const char *hooks_path(void)
{
    static char hooks[PATH_MAX + sizeof(HOOKS)];
    Dl_info library;
    char *const path = dladdr(pincache_version(), &library) ? realpath(library.dli_fname, NULL) : NULL;

    snprintf(hooks, sizeof(hooks), "%.*s" HOOKS, path ? (int)(strrchr(path, '/') + 1 - path) : 0, path ? path : "");
    free(path);
    return hooks;
}

/* Whether any size of transparent huge page below that of a page table is turned on (Linux 6.8). */
static bool has_small_huge_pages(void)
{
    const long page = sysconf(_SC_PAGESIZE), table_kib = page / 8 * page / 1024;
    bool enabled = false;
    glob_t sizes;

    glob("/sys/kernel/mm/transparent_hugepage/hugepages-*kB/enabled", 0, NULL, &sizes);
    for (size_t i = 0; i < sizes.gl_pathc; i++) {
        FILE *const file = fopen(sizes.gl_pathv[i], "re");
        char choices[64];

        if (!file)
            continue;
        enabled |= strtol(strchr(sizes.gl_pathv[i], '-') + 1, NULL, 10) < table_kib &&
                   fgets(choices, sizeof(choices), file) && !strstr(choices, "[never]");
        fclose(file);
    }
    globfree(&sizes);
    return enabled;
}

#define USE_HOOKS "set the environment variable PINCACHE_MONITOR=hooks and preload libpincache-hooks."

static void check_costs_of_watching(void)
{
    if (has_small_huge_pages()) {
        finding("huge_pages", STATUS_NOTE,
                "this machine uses small transparent huge pages, but a watched mapping gets none, and so faults more");
        finding_remedy("Touch large buffers before they are first acquired, or " USE_HOOKS);
    } else {
        finding("huge_pages", STATUS_OK,
                "small transparent huge pages, which a watched mapping does not get, are off here anyway");
    }
    finding("debuggers", STATUS_NOTE,
            "an unmap of watched memory waits for the monitor's thread, so SIGSTOP, gdb -p, or a step over munmap with "
            "scheduler locking can hang");
    finding_remedy("While debugging, " USE_HOOKS);
}

static void check_hooks(bool in_force)
{
    if (in_force) {
        finding("hooks", STATUS_OK, "libpincache-hooks is in force, so hits need no system call");
    } else if (dlopen(HOOKS, RTLD_LAZY | RTLD_NOLOAD)) {
        finding("hooks", STATUS_PROBLEM,
                "libpincache-hooks is loaded, but calls get past it, so each hit makes a system call");
        finding_remedy("Put it first in LD_PRELOAD, before any allocator or other hooks.");
    } else {
        finding("hooks", STATUS_NOTE, "libpincache-hooks is not loaded, so each hit makes a system call");
        finding_remedy("Link the program with -lpincache-hooks, or run it with LD_PRELOAD=%s", hooks_path());
    }
    finding_flag("in_force", in_force);
}

void check_monitor(void)
{
    struct pincache_stats stats;
    const int error = trial_stats(PINCACHE_MONITOR_KERNEL, &stats);

    if (error) {
        finding("monitor", STATUS_PROBLEM,
                "the kernel monitor does not work, so by default memory is registered for each use: %s (%s)",
                explain(error).cause, strerror(-error));
        finding_remedy("%s Or run the program with PINCACHE_MONITOR=wide LD_PRELOAD=%s", explain(error).remedy,
                       hooks_path());
    } else {
        finding("monitor", STATUS_OK, "the kernel monitor works, so private anonymous memory is cached");
    }
    finding_flag("works", !error);
    if (!error) {
        check_hooks(stats.hooks);
        check_mappings();
        check_costs_of_watching();
    }
}
