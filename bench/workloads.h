/* What the cache benchmark measures, and the targets. */
#ifndef BENCH_WORKLOADS_H
#define BENCH_WORKLOADS_H

#include <stdbool.h>
#include <stddef.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

enum work {
    HIT,         /* acquire a random cached buffer, read its key, and release it */
    HIT_HANDLE,  /* the same, but pincache goes from the lease to the region, to its handle, to the key */
    HIT_INSIDE,  /* the same as HIT, for 4 KiB at a random offset */
    HIT_WINDOW,  /* the same as HIT, but it releases the oldest of the leases that are out */
    HIT_HANDOFF, /* the same, but another thread releases them */
    HIT_SHARED,  /* two threads at once; wall time over both threads' hits */
    HIT_STALLED, /* the slowest hit during each of another thread's registrations, which take 1 ms */
    HIT_CHURN,   /* hits beside a thread that misses and invalidates; the workload's name gives the percentile */
    HIT_MALLOC,  /* the same as HIT, with a small malloc and free between hits */
    ALLOCATE,    /* that malloc and free alone */
    MISS,        /* acquire, release and invalidate a buffer between the cached ones, touching neither */
    MISS_CPU,    /* the same, in CPU time of all threads */
    EVICT,       /* acquire and release the buffers in turn, with room for a sixteenth of them */
    MEMORY,      /* growth of the resident set, for each region */
    TREE_FIND,
    TREE_UPDATE, /* insert and delete */
    /* The rest are traces, which are counted and not timed. The first two move a window over `count` times its size. */
    SLIDING,     /* by half a window, twice over */
    WINDOWS,     /* at random */
    ZIPF,        /* buffer n is picked in proportion to 1/n, with room for a quarter of them */
    REALLOCATED, /* a block is allocated, sent and freed, again and again */
};

/* What is counted of a trace. */
enum tally {
    LATE_HITS = 1,    /* percent, in its second half */
    MIB_PINNED,       /* by all its pins */
    PINNED_TO_MISSED, /* those bytes, over the bytes of the requests that missed */
};

/*
 * How pincache is set up: with which monitor, or with no cache. From KERNEL_HOOKED on, libpincache-hooks is preloaded
 * and the buffers come from malloc.
 */
enum setting { HOST, NO_CACHE, KERNEL_HOOKED, HOOKS, WIDE, NO_CACHE_HOOKED };

struct workload {
    const char *name;
    const char *title; /* NULL if it is only a point of a plot, or a baseline */
    enum work work;
    size_t count, size; /* of the cached buffers */
    size_t stride;      /* between their starts; 0 for random gaps */
    size_t out;         /* how many leases are held */
    double target;      /* the least ratio to UCX with limits, or the greatest to the baseline; see print_bound() too */
    double unbounded;   /* the least ratio to unbounded UCX */
    enum tally tally;
    enum setting setting;
    const char *baseline; /* if set, pincache is compared with itself on that workload, and not with the peers */
};

#define ROW(name_, title_, work_, count_, size_, stride_) \
    .name = (name_), .title = (title_), .work = (work_), .count = (count_), .size = (size_), .stride = (stride_)

static const struct workload workloads[] = {
    {ROW("one", "hit, one buffer", HIT, 1, 4 * KIB, 8 * KIB), .target = 2.5, .unbounded = 1},
    {ROW("10", NULL, HIT, 10, 4 * KIB, 8 * KIB)},
    {ROW("100", NULL, HIT, 100, 4 * KIB, 8 * KIB)},
    {ROW("1k", "hit among 1k", HIT, 1000, 4 * KIB, 8 * KIB), .target = 2.5, .unbounded = 1},
    {ROW("10k", NULL, HIT, 10000, 4 * KIB, 8 * KIB)},
    {ROW("100k", "hit among 100k", HIT, 100000, 4 * KIB, 8 * KIB), .target = 4, .unbounded = 1},
    {ROW("1m", "hit among 1M", HIT, 1000000, 4 * KIB, 8 * KIB), .target = 4, .unbounded = 1},
    {ROW("handle-1k", "hit among 1k, key by way of the handle", HIT_HANDLE, 1000, 4 * KIB, 8 * KIB)},
    {ROW("handle-100k", "the same among 100k", HIT_HANDLE, 100000, 4 * KIB, 8 * KIB)},
    {ROW("irregular-1k", "hit among 1k, irregularly spaced", HIT, 1000, 4 * KIB, 0), .target = 2},
    {ROW("irregular-100k", "hit among 100k, irregularly spaced", HIT, 100000, 4 * KIB, 0), .target = 2},
    {ROW("aligned-1k", "hit among 1k, aligned to 1 GiB", HIT, 1000, 4 * KIB, GIB), .target = 2},
    {ROW("aligned-100k", "hit among 100k, aligned to 2 MiB", HIT, 100000, 4 * KIB, 2 * MIB), .target = 2},
    {ROW("inside", "hit at a random offset in 100k of 1 MiB", HIT_INSIDE, 100000, MIB, 2 * MIB), .target = 1.5},
    {ROW("inside-odd", "the same, irregularly spaced", HIT_INSIDE, 100000, MIB, 0), .target = 1.5},
    {ROW("window", "hit among 1k, 32 leases out", HIT_WINDOW, 1000, 4 * KIB, 8 * KIB), .out = 32},
    {ROW("window-128", "hit among 1k, 128 leases out", HIT_WINDOW, 1000, 4 * KIB, 8 * KIB), .target = 2, .out = 128},
    {ROW("window-2048", "hit among 1k, 2,048 leases out", HIT_WINDOW, 1000, 4 * KIB, 8 * KIB), .target = 2,
     .out = 2048},
    {ROW("handoff", "hit among 1k, 1,000 out, released by another thread", HIT_HANDOFF, 1000, 4 * KIB, 8 * KIB),
     .target = 2, .out = 1000},
    {ROW("shared", "two threads, one buffer", HIT_SHARED, 1, 4 * KIB, 8 * KIB), .target = 20},
    {ROW("stalled", "slowest hit beside a 1 ms registration", HIT_STALLED, 1, 4 * KIB, 8 * KIB), .target = 100},
    {ROW("stalled-99.9", "the same, 99.9th percentile", HIT_STALLED, 1, 4 * KIB, 8 * KIB), .target = 100},
    {ROW("churn-50", NULL, HIT_CHURN, 100, 4 * KIB, 8 * KIB)},
    {ROW("churn-75", NULL, HIT_CHURN, 100, 4 * KIB, 8 * KIB)},
    {ROW("churn-90", NULL, HIT_CHURN, 100, 4 * KIB, 8 * KIB)},
    {ROW("churn-95", NULL, HIT_CHURN, 100, 4 * KIB, 8 * KIB)},
    {ROW("churn-99", NULL, HIT_CHURN, 100, 4 * KIB, 8 * KIB)},
    {ROW("churn-99.9", NULL, HIT_CHURN, 100, 4 * KIB, 8 * KIB)},
    {ROW("hooks-one", "KERNEL with hooks: hit, one buffer", HIT, 1, 4 * KIB, 8 * KIB), .target = 2,
     .setting = KERNEL_HOOKED},
    {ROW("hooks-1k", "the same among 1k", HIT, 1000, 4 * KIB, 8 * KIB), .setting = KERNEL_HOOKED},
    {ROW("hooks-shared", "the same, two threads, one buffer", HIT_SHARED, 1, 4 * KIB, 8 * KIB), .target = 15,
     .setting = KERNEL_HOOKED},
    {ROW("hooks-between", "the same, malloc and free between hits", HIT_MALLOC, 1, 64 * KIB, 64 * KIB), .target = 1,
     .setting = KERNEL_HOOKED},
    {ROW("reuse-hooks", "HOOKS: 64 KiB allocated for each message: hits, %", REALLOCATED, 1, 64 * KIB, 64 * KIB),
     .tally = LATE_HITS, .setting = HOOKS},
    {ROW("reuse-wide", "the same under WIDE", REALLOCATED, 1, 64 * KIB, 64 * KIB), .tally = LATE_HITS, .setting = WIDE},
    {ROW("miss", "miss, release and invalidate", MISS, 0, 4 * KIB, 8 * KIB), .target = 0.7},
    {ROW("miss-1k", "miss, release and invalidate among 1k", MISS, 1000, 4 * KIB, 16 * KIB), .target = 0.8},
    {ROW("miss-cpu", "the same, CPU time of all threads", MISS_CPU, 1000, 4 * KIB, 16 * KIB)},
    {ROW("evict", "cycling through evictions, room for 1k", EVICT, 16000, 4 * KIB, 8 * KIB), .target = 0.7},
    {ROW("evict-64", "the same, room for 64", EVICT, 1024, 4 * KIB, 8 * KIB), .target = 0.5},
    {ROW("windows", "random 1 MiB windows in 64 MiB: late hits, %", WINDOWS, 64, MIB, 0), .target = 95,
     .tally = LATE_HITS},
    {ROW("windows-pinned", "the same: MiB pinned", WINDOWS, 64, MIB, 0), .tally = MIB_PINNED},
    {ROW("windows-ratio", "the same: pinned over missed", WINDOWS, 64, MIB, 0), .target = 3, .tally = PINNED_TO_MISSED},
    {ROW("sliding", "a 1 MiB window sliding over 1 GiB: late hits, %", SLIDING, 1024, MIB, 0), .tally = LATE_HITS},
    {ROW("sliding-pinned", "the same: MiB pinned", SLIDING, 1024, MIB, 0), .tally = MIB_PINNED},
    {ROW("sliding-ratio", "the same: pinned over missed", SLIDING, 1024, MIB, 0), .target = 3,
     .tally = PINNED_TO_MISSED},
    {ROW("zipf", "Zipf among 1k buffers, room for 250: late hits, %", ZIPF, 1000, 64 * KIB, 128 * KIB), .target = 3,
     .tally = LATE_HITS},
    {ROW("zipf-pinned", "the same: MiB pinned", ZIPF, 1000, 64 * KIB, 128 * KIB), .tally = MIB_PINNED},
    {ROW("memory-100k", "bytes a region, 100k", MEMORY, 100000, 4 * KIB, 8 * KIB), .target = 200},
    {ROW("memory-1m", "bytes a region, 1M", MEMORY, 1000000, 4 * KIB, 8 * KIB), .target = 200},
    {ROW("memory-long", "bytes a region, 100k of 1 MiB", MEMORY, 100000, MIB, 0), .target = 200},
    {ROW("tree-1k", "tree: find among 1k", TREE_FIND, 1000, 4 * KIB, 8 * KIB)},
    {ROW("tree-100k", "tree: find among 100k", TREE_FIND, 100000, 4 * KIB, 8 * KIB)},
    {ROW("tree-update-1k", "tree: insert and delete among 1k", TREE_UPDATE, 1000, 4 * KIB, 8 * KIB)},
    {ROW("tree-update-100k", "tree: insert and delete among 100k", TREE_UPDATE, 100000, 4 * KIB, 8 * KIB)},
    {ROW("hooks-hit", "HOOKS hit, against a HOST hit", HIT, 1, 4 * KIB, 8 * KIB), .target = 1.1, .setting = HOOKS,
     .baseline = "one"},
    {ROW("hooks-hit-1k", "the same among 1k", HIT, 1000, 4 * KIB, 8 * KIB), .target = 1.1, .setting = HOOKS,
     .baseline = "1k"},
    {ROW("malloc-libc", NULL, ALLOCATE, 0, 4 * KIB, 8 * KIB), .setting = NO_CACHE, .baseline = "malloc-libc"},
    {ROW("malloc-idle", "malloc and free with the hooks, against libc's", ALLOCATE, 0, 4 * KIB, 8 * KIB),
     .target = 1.25, .setting = NO_CACHE_HOOKED, .baseline = "malloc-libc"},
    {ROW("malloc-kernel", "the same, 1k regions cached under KERNEL", ALLOCATE, 1000, 4 * KIB, 8 * KIB), .target = 1.25,
     .setting = KERNEL_HOOKED, .baseline = "malloc-libc"},
    {ROW("malloc-hooks", "malloc and free, 1k regions cached under HOOKS", ALLOCATE, 1000, 4 * KIB, 8 * KIB),
     .target = 1.5, .setting = HOOKS, .baseline = "malloc-libc"},
};

enum { WORKLOADS = sizeof(workloads) / sizeof(workloads[0]) };

static inline bool is_tree_work(const struct workload *workload)
{
    return workload->work == TREE_FIND || workload->work == TREE_UPDATE;
}

static inline bool is_hooked(const struct workload *workload)
{
    return workload->setting >= KERNEL_HOOKED;
}

/* How many regions fit, or 0 if all do. */
static inline size_t capacity_of(const struct workload *workload)
{
    return workload->work == EVICT ? workload->count / 16 : workload->work == ZIPF ? workload->count / 4 : 0;
}

#endif
