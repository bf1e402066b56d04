/*
 * pincache: a cache of memory registrations whose lookups never block.
 *
 * A region is one registration, and a lease is one caller's hold on it. An idle region has no lease. A dead region
 * gives no new leases. To pin and unpin is to call the backend.
 *
 * Calls return 0, a count or a negative errno, and leave their outputs alone on failure. NULL, a length of zero, a
 * range that wraps or an unknown flag is -EINVAL. In the child of a fork, an inherited cache answers -ECHILD and
 * ignores release and invalidate.
 *
 * A struct that the caller fills starts with struct_size, which must be set. Any other zero field means the default.
 * A shorter struct from an older header works; a longer one with a non-zero tail is -E2BIG. The library copies what it
 * is given.
 */
#ifndef PINCACHE_PINCACHE_H
#define PINCACHE_PINCACHE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

/** The version of these headers. Within one major version, later libraries run earlier programs. */
#define PINCACHE_VERSION_MAJOR 0
#define PINCACHE_VERSION_MINOR 2
#define PINCACHE_VERSION_PATCH 0
#define PINCACHE_VERSION_STRING "0.2.0"

/** Whether these headers are of this version or a later one. It works in #if. */
#define PINCACHE_VERSION_AT_LEAST(major, minor, patch)                                              \
    (PINCACHE_VERSION_MAJOR * 1000000L + PINCACHE_VERSION_MINOR * 1000L + PINCACHE_VERSION_PATCH >= \
     1000000L * (major) + 1000L * (minor) + (patch))

/*
 * Marks a pointer parameter that is never dereferenced. Without it, gcc assumes a read, and warns about a buffer that
 * is fresh from malloc. Inside the library the mark would itself cause such warnings, so it is left out there.
 */
#if defined(__GNUC__) && __GNUC__ >= 11 && defined(__has_attribute) && !defined(PINCACHE_LIBRARY)
#if __has_attribute(__access__)
#define PINCACHE_ADDRESS_ONLY(parameter) __attribute__((__access__(__none__, parameter)))
#endif
#endif
#ifndef PINCACHE_ADDRESS_ONLY
#define PINCACHE_ADDRESS_ONLY(parameter)
#endif

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct pincache;
struct pincache_lease;

/** The flags of a request. */
enum {
    /* Rights, with the bits of IBV_ACCESS_*. Local read is always granted; remote write and atomic add local write. */
    PINCACHE_LOCAL_WRITE = 1,
    PINCACHE_REMOTE_WRITE = 2,
    PINCACHE_REMOTE_READ = 4,
    PINCACHE_REMOTE_ATOMIC = 8,
    /* Exactly these bytes, never shared, and unpinned inside the last release. */
    PINCACHE_UNCACHED = 1 << 16,
    /* The caller will invalidate it: cached under any monitor, and never watched. */
    PINCACHE_STABLE = 1 << 17,
    /* A device's memory, for tagged requests only: charged to max_device_bytes, and never to max_bytes or memlock. */
    PINCACHE_DEVICE = 1 << 18,
};

/** How the cache learns that memory has gone away. */
enum pincache_monitor {
    PINCACHE_MONITOR_AUTO,   /* KERNEL if it works here, else OFF with one warning a process */
    PINCACHE_MONITOR_KERNEL, /* userfaultfd, or open fails */
    PINCACHE_MONITOR_HOST,   /* the host calls pincache_invalidate() before memory goes away */
    PINCACHE_MONITOR_OFF,    /* only STABLE and tagged memory is cached */
    PINCACHE_MONITOR_HOOKS,  /* libpincache-hooks alone, for every kind of readable memory; or open fails */
    PINCACHE_MONITOR_WIDE,   /* KERNEL for what the kernel can watch, and HOOKS for the rest; AUTO without the hooks */
};

/** Why an acquire pinned memory for one use. */
enum pincache_uncached_reason {
    PINCACHE_UNCACHED_ASKED,       /* the request had PINCACHE_UNCACHED */
    PINCACHE_UNCACHED_OFF,         /* the monitor is OFF */
    PINCACHE_UNCACHED_SHARED,      /* shared memory, which can lose its pages unseen */
    PINCACHE_UNCACHED_FILE,        /* a private mapping of a file, such as a library's static data */
    PINCACHE_UNCACHED_UNREADABLE,  /* memory that the CPU cannot read, such as a device's, or that is not mapped */
    PINCACHE_UNCACHED_REFUSED,     /* the kernel would not watch it, as when another userfaultfd does */
    PINCACHE_UNCACHED_BUDGET,      /* so many mappings are watched that more could use up vm.max_map_count */
    PINCACHE_UNCACHED_BUSY,        /* other threads kept unmapping, so that a hit could not be confirmed */
    PINCACHE_UNCACHED_TOO_LONG,    /* as whole pages, it is longer than the backend's longest region */
    PINCACHE_UNCACHED_HEAP_END,    /* it reaches the last page of the brk heap, and is used for the first time */
    PINCACHE_UNCACHED_REASONS = 16 /* no reason will ever be this high */
};

/** Who unpins dead regions. */
enum pincache_reclaim {
    PINCACHE_RECLAIM_THREAD, /* a background thread */
    PINCACHE_RECLAIM_MANUAL, /* only misses, progress, evict, flush, revoke, close and UNCACHED releases unpin */
};

/** One registration. It stays at one address from pin to unpin. */
struct pincache_region {
    void *addr;
    size_t length;
    unsigned access; /* its rights */
    void *handle;    /* the backend's own word */
    uint64_t tag;    /* 0 unless it came from pincache_acquire_tagged() */
    void *arg;       /* likewise */
};

/** The flags of a backend. */
enum {
    /*
     * Its pins count against RLIMIT_MEMLOCK. Caches with such backends are siblings: when pin fails with -ENOMEM in
     * one, idle regions are evicted from all.
     */
    PINCACHE_BACKEND_MEMLOCK = 1,
    /* Only calls on its own cache may unpin, so siblings do not evict from it. */
    PINCACHE_BACKEND_OWN_THREADS = 2,
    /* The kernel frees an unpinned region's quota late. For two seconds after an unpin, siblings retry -ENOMEM. */
    PINCACHE_BACKEND_LINGERS = 4,
};

/**
 * What registers memory.
 *
 * Callbacks run with no lock held, on several threads at once. They may allocate, free, unmap and call back into the
 * cache. They return 0 or a negative errno, and no exception or longjmp() may leave them.
 */
struct pincache_backend {
    size_t struct_size;
    const char *name; /* for messages and pincache_dump() */
    void *context;
    /*
     * Runs on the acquiring thread, unless the request is asynchronous. Sets region->handle and no other field. -ENOMEM
     * and -EAGAIN mean "full". A merged region has pages that another thread may be unmapping. So do not touch the
     * memory yourself; leave that to the kernel, and return its error if it fails.
     */
    int (*pin)(void *context, struct pincache_region *region);
    /* Succeeds once for each successful pin. A failed call is tried again, and for the last time at the close. */
    int (*unpin)(void *context, const struct pincache_region *region);
    /* Optional. Runs after the last unpin, even a failed one, but not when pincache_open() fails. */
    void (*close)(void *context);
    size_t default_max_bytes;   /* for a cache whose config and environment set none */
    uint64_t flags;             /* PINCACHE_BACKEND_* */
    size_t max_region_bytes;    /* the longest region that pin accepts; default: any */
    size_t max_regions;         /* how many regions it can have at once, which caps the cache's limit; default: any */
    size_t default_max_idle_ms; /* for a cache whose config and environment set none */
    const char *device;         /* such as "mlx5_0", for the cache's default name */
    /* Optional. What pincache_acquire_keyed() gives for a pinned region. It must not block or call the cache. */
    uint64_t (*key)(void *context, const struct pincache_region *region);
};

/** What a cache is opened with. Only struct_size and the backend must be set. */
struct pincache_config {
    size_t struct_size;
    const struct pincache_backend *backend;
    enum pincache_monitor monitor;
    enum pincache_reclaim reclaim;
    size_t max_bytes;   /* default: PINCACHE_MAX_BYTES, else the backend's, else none (SIZE_MAX) */
    size_t max_regions; /* default: PINCACHE_MAX_REGIONS, else 65536 */
    const char *name;   /* in messages and statistics; default: the backend's name and its device */
    unsigned access;    /* rights that are added to every request */
    /*
     * A region unused for this long is unpinned, within twice that. Default: PINCACHE_MAX_IDLE, else the backend's,
     * else never (UINT_MAX).
     */
    unsigned max_idle_ms;
    size_t max_device_bytes; /* default: PINCACHE_MAX_DEVICE_BYTES, else none (SIZE_MAX) */
};

/** What a cache holds, and what it has done since it was opened. */
struct pincache_stats {
    size_t struct_size;
    enum pincache_monitor monitor; /* the one in use: never AUTO */
    size_t max_bytes, max_regions; /* with defaults filled in */
    size_t pinned_bytes, regions;  /* from just before pin until unpin; whole pages, overlaps twice */
    uint64_t hits;                 /* acquires and lookups that leased a cached region */
    uint64_t misses;               /* acquires that went to the backend for a region to cache */
    uint64_t uncached;             /* acquires that went to the backend for one use */
    uint64_t merges;               /* misses that pinned a region widened over its neighbours */
    uint64_t evictions;            /* idle regions dropped for room, or by evict or flush */
    uint64_t invalidations;        /* regions killed by invalidate, the monitor or another tag */
    uint64_t pins, unpins;         /* backend calls that succeeded */
    uint64_t pin_failures, unpin_failures;
    uint64_t hooks; /* 1 if libpincache-hooks is in force, so that hits need no system call; else 0 */
    size_t max_device_bytes, device_bytes; /* as max_bytes and pinned_bytes, for PINCACHE_DEVICE regions */
    uint64_t max_idle_ms;                  /* UINT_MAX if regions never expire */
    uint64_t expirations;                  /* idle regions dropped for their age */
    uint64_t refusals;                     /* acquires that failed for lack of room, in the cache or in the backend */
    uint64_t pin_nanoseconds;              /* spent in the backend's pin, by all threads */
    uint64_t total_pinned_bytes;           /* of all pins that succeeded */
    uint64_t peak_pinned_bytes;            /* the most that pinned_bytes has been after a pin */
    uint64_t uncached_by[PINCACHE_UNCACHED_REASONS]; /* `uncached`, by enum pincache_uncached_reason */
};

/** A lease, and the backend's key for its region. */
struct pincache_keyed {
    struct pincache_lease *lease;
    uint64_t key;
};

/** The version of the library that is loaded, in the form of PINCACHE_VERSION_STRING. Safe anywhere. */
const char *pincache_version(void);

/**
 * Whether this thread is inside a callback of any cache or tree.
 *
 * A lower layer that also caches registrations can ask this, and pass through those that a cache above it is making.
 */
bool pincache_in_callback(void);

/**
 * Make a cache. Reads the PINCACHE_* environment variables, and names a bad one on stderr.
 *
 * Return: 0, -EINVAL, -E2BIG, -ENOMEM, -EAGAIN if a thread cannot start, -ENOSYS before Linux 4.14, or for the KERNEL
 * and HOOKS monitors the reason why they cannot work here (such as -EPERM, -ENOSYS or -EOPNOTSUPP).
 */
int pincache_open(const struct pincache_config *config, struct pincache **cache);

/**
 * Unpin every region, close the backend and free the cache.
 *
 * Blocks. Other threads may call only pincache_release() and pincache_invalidate_all() meanwhile, and also
 * pincache_evict() until the backend's close returns.
 *
 * Return: 0; -EIO if an unpin failed, and the cache is gone all the same; or, with nothing done, -EBUSY if a lease is
 * out or an asynchronous request is pending, -EDEADLK inside a read section or a callback of this cache, or -EINVAL.
 */
int pincache_close(struct pincache *cache);

/**
 * As pincache_close(), but unpins leased regions too. Their leases must not be touched again.
 *
 * It completes each pending asynchronous request with -ECANCELED.
 */
int pincache_force_close(struct pincache *cache);

/**
 * Lease a region that covers [addr, addr + length) with the rights in @flags, pinning one if none is cached.
 *
 * A hit takes no lock. A miss calls the backend, and if it has room waits for no other thread's pin. A new cached
 * region is whole pages, may be widened over its neighbours, and has only the rights asked for here and in the config.
 * Memory that the monitor cannot watch is pinned for this one use. The lease holds the whole region.
 *
 * When a limit is reached or the backend is full, it evicts idle regions. Outside callbacks it also waits for room that
 * other threads are freeing, until they have made no headway for a second, or for four seconds in all.
 *
 * Return: 0; -EAGAIN if leases, or regions that will not unpin, leave no room under the limits; -ENOMEM if the request
 * alone is over a limit or the backend's longest region, or memory ran out; the backend's error; -EINVAL; or -ESHUTDOWN
 * in a callback that keeps a closing cache busy.
 */
PINCACHE_ADDRESS_ONLY(2)
int pincache_acquire(struct pincache *cache, const void *addr, size_t length, unsigned flags,
                     struct pincache_lease **lease);

/**
 * Lease a cached region that covers [addr, addr + length) with the rights in @flags.
 *
 * Never blocks and never calls the backend. Under the kernel monitor, while an unmap's event is pending, it may spin
 * for some microseconds and then fail.
 *
 * Return: 0, -ENOENT if no such region is cached, or -EINVAL.
 */
PINCACHE_ADDRESS_ONLY(2)
int pincache_lookup(struct pincache *cache, const void *addr, size_t length, unsigned flags,
                    struct pincache_lease **lease);

/**
 * As pincache_acquire(), for device memory, which the kernel cannot watch.
 *
 * @tag names the allocation and must not be 0. A hit needs an equal tag, and a miss kills every overlapping region
 * that has another. The region is exactly these bytes. @arg reaches pin as region->arg.
 */
PINCACHE_ADDRESS_ONLY(2)
int pincache_acquire_tagged(struct pincache *cache, const void *addr, size_t length, unsigned flags, uint64_t tag,
                            void *arg, struct pincache_lease **lease);

/** As pincache_lookup(), among the regions that have @tag. Kills nothing. */
PINCACHE_ADDRESS_ONLY(2)
int pincache_lookup_tagged(struct pincache *cache, const void *addr, size_t length, unsigned flags, uint64_t tag,
                           struct pincache_lease **lease);

/**
 * As pincache_acquire(), and also gives the region's key, or 0 if the backend has no `key` callback.
 *
 * The key shares a cache line with what a hit reads anyway, so this is faster than following region->handle.
 */
PINCACHE_ADDRESS_ONLY(2)
int pincache_acquire_keyed(struct pincache *cache, const void *addr, size_t length, unsigned flags,
                           struct pincache_keyed *keyed);

/**
 * As pincache_acquire(), but settles for a first part of the range when the whole will not fit now.
 *
 * *@leased is the length of that part, which ends on a page boundary unless it is the whole. A message of any length
 * thus goes through any limit in pieces.
 *
 * Return: as pincache_acquire(), which fails for lack of room only if not even the first page fits.
 */
PINCACHE_ADDRESS_ONLY(2)
int pincache_acquire_prefix(struct pincache *cache, const void *addr, size_t length, unsigned flags,
                            struct pincache_lease **lease, size_t *leased);

/**
 * As pincache_acquire(), for a thread that must wait neither for a registration nor for room.
 *
 * Never blocks and never calls the backend. A miss is pinned by a thread of the library, which the first miss starts,
 * or by pincache_progress() if the backend has PINCACHE_BACKEND_OWN_THREADS. pincache_fd() then turns readable, and
 * @done runs once, inside pincache_progress(), with 0 and a lease or with a negative errno and NULL. The caller keeps
 * the memory until then. @done may call the cache, but may not close it.
 *
 * Misses are served in order. One that only lacks room waits, with no deadline, until leases end, and never makes
 * pincache_acquire() wait or fail. One that can never fit fails.
 *
 * Return: 0 for a hit, and *@lease is set; -EINPROGRESS, which is the only case in which @done runs; -ENOMEM; -EINVAL;
 * -ESHUTDOWN; or -EAGAIN if the thread cannot start.
 */
PINCACHE_ADDRESS_ONLY(2)
int pincache_acquire_async(struct pincache *cache, const void *addr, size_t length, unsigned flags,
                           void (*done)(void *context, int error, struct pincache_lease *lease), void *context,
                           struct pincache_lease **lease);

/** The leased region, valid until the lease is released; NULL for NULL. Never blocks. */
const struct pincache_region *pincache_lease_region(const struct pincache_lease *lease);

/**
 * Take one more lease on the same region, even a dead one. Never blocks, but writes a shared cache line.
 *
 * Return: the same pointer for the same region, to be released once for each call; NULL for NULL.
 */
struct pincache_lease *pincache_retain(const struct pincache_lease *lease);

/**
 * End a lease, from any thread. NULL is fine.
 *
 * Never blocks, except that the last release of a region pinned for one use unpins it. Under MANUAL that happens only
 * if PINCACHE_UNCACHED was asked for; otherwise the region is queued.
 */
void pincache_release(struct pincache_lease *lease);

/**
 * End @lease and kill its region, so that a peer can no longer use its key. Blocks, and calls the backend.
 *
 * Return: 0 if the region is unpinned; -EBUSY if it has other leases, and will be unpinned after them; -EINVAL; or the
 * error of a failed unpin, which is tried again later. If that error is -EBUSY, this call returns -EIO.
 */
int pincache_revoke(struct pincache_lease *lease);

/**
 * Kill every region that overlaps [addr, addr + length). Leases stay valid; each region is unpinned after its last.
 *
 * Safe inside malloc, free and signal handlers: it allocates nothing, calls no backend and keeps errno, and it waits
 * for another thread only under the kernel monitor, for 50 microseconds at most. A length past the end of the address
 * space is clamped.
 */
PINCACHE_ADDRESS_ONLY(2)
void pincache_invalidate(struct pincache *cache, const void *addr, size_t length);

/** pincache_invalidate() on every open cache. Safe beside open and close too. */
PINCACHE_ADDRESS_ONLY(1)
void pincache_invalidate_all(const void *addr, size_t length);

/**
 * Unpin up to @budget dead regions that have no lease, and complete the asynchronous requests that have finished.
 *
 * Cheap when there is nothing to do.
 *
 * Return: how many were unpinned, or -EINVAL.
 */
int pincache_progress(struct pincache *cache, unsigned budget);

/**
 * A descriptor that polls readable when pincache_progress() may have work. The cache owns it: only poll it.
 *
 * The first call makes it. Under PINCACHE_RECLAIM_THREAD it tells only of asynchronous requests.
 *
 * Return: the descriptor; -EINVAL; or from the first call -EMFILE, -ENOMEM, or -EAGAIN if a thread cannot start.
 */
int pincache_fd(struct pincache *cache);

/**
 * Unpin all that is dead and has no lease, and idle regions worth at least @bytes, which may be 0.
 *
 * Regions that were not hit lately go first. Also waits for unpins that other threads began, except inside a callback.
 *
 * Return: how many regions were unpinned meanwhile, or -EINVAL.
 */
int pincache_evict(struct pincache *cache, size_t bytes);

/**
 * Unpin every region that has no lease, and give the cache's own free memory back. Leased regions stay cached.
 *
 * Also waits for unpins that other threads began, except inside a callback.
 *
 * Return: 0, -EIO if an unpin failed, or -EINVAL.
 */
int pincache_flush(struct pincache *cache);

/**
 * Fill @stats, up to its struct_size; fields that this library does not know are zeroed.
 *
 * Each figure is exact when the cache is quiet, but together they are not one snapshot.
 *
 * Return: 0, -EINVAL or -E2BIG.
 */
int pincache_get_stats(struct pincache *cache, struct pincache_stats *stats);

/**
 * Print the statistics and the cached regions, and which of those are leased, for people to read.
 *
 * Return: 0, -EIO if @out could not be written, -ENOMEM or -EINVAL.
 */
int pincache_dump(struct pincache *cache, FILE *out);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
