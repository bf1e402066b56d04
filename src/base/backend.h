/* What the cache and its backends share. Each backend is a library of its own, so everything here is inline. */
#ifndef BASE_BACKEND_H
#define BASE_BACKEND_H

#include <linux/capability.h>
#include <stdbool.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <pincache/pincache.h>

#include "base/sized.h"

/* The flags of a request that are access rights. */
#define RIGHTS \
    ((unsigned)(PINCACHE_LOCAL_WRITE | PINCACHE_REMOTE_WRITE | PINCACHE_REMOTE_READ | PINCACHE_REMOTE_ATOMIC))

/* Copy the caller's optional config, and point it at @backend. */
static inline int backend_config(struct pincache_config *ours, const struct pincache_config *theirs,
                                 const struct pincache_backend *backend)
{
    *ours = (struct pincache_config){.struct_size = sizeof(*ours)};
    const int error = theirs ? sized_read(ours, sizeof(*ours), theirs) : 0;

    ours->backend = backend;
    return error;
}

/* CAP_IPC_LOCK lifts RLIMIT_MEMLOCK, but only in the first user namespace, whose inode number is fixed. */
static inline bool backend_may_pass_memlock(void)
{
    const ino_t first_namespace = 0xEFFFFFFD;
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct data[_LINUX_CAPABILITY_U32S_3] = {0};
    struct stat user;

    if (syscall(SYS_capget, &header, data) || !(data[CAP_TO_INDEX(CAP_IPC_LOCK)].effective & CAP_TO_MASK(CAP_IPC_LOCK)))
        return false;
    return stat("/proc/self/ns/user", &user) || user.st_ino == first_namespace;
}

static inline size_t backend_ram(void)
{
    return (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
}

/* How much this process can pin: RLIMIT_MEMLOCK where it binds, else RAM. Never 0, which would mean "no limit". */
static inline size_t backend_max_bytes(void)
{
    const size_t ram = backend_ram();
    struct rlimit limit;

    if (getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_cur >= ram || backend_may_pass_memlock())
        return ram;
    return limit.rlim_cur ? limit.rlim_cur : 1;
}

/* Whether RLIMIT_MEMLOCK would stop this process's pins before RAM ran out. */
static inline bool backend_memlock_binds(void)
{
    return backend_max_bytes() < backend_ram();
}

#endif
