/* What the cache benchmark measures, and the targets. */
#ifndef BENCH_WORKLOADS_H
#define BENCH_WORKLOADS_H

#include <stdbool.h>
#include <stddef.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

enum work {
    HIT,         /* acquire and release a random cached buffer */
    HIT_INSIDE,  /* the same, for 4 KiB at a random offset */
    HIT_WINDOW,  /* the same as HIT, but with 32 leases out at a time */
    HIT_SHARED,  /* two threads at once; wall time over both threads' hits */
    HIT_STALLED, /* the slowest hit during each of another thread's registrations, which take 1 ms */
    MISS,        /* acquire, release and invalidate a buffer that lies between the cached ones */
    MISS_CPU,    /* the same, in CPU time of all threads */
    MEMORY,      /* growth of the resident set, a region */
    TREE_FIND,
    TREE_UPDATE, /* insert and delete */
};

struct workload {
    const char *name, *title;
    enum work work;
    size_t count, size; /* of the cached buffers */
    size_t stride;      /* between their starts; 0 for random gaps */
    double target;      /* the least ratio to UCX with limits, or for MEMORY the most bytes; 0 for none */
    double unbounded;   /* the least ratio to unbounded UCX; 0 for none */
};

static const struct workload workloads[] = {
    {"one", "hit, one buffer", HIT, 1, 4 * KIB, 8 * KIB, 2, 1},
    {"1k", "hit among 1k", HIT, 1000, 4 * KIB, 8 * KIB, 2.5, 1},
    {"100k", "hit among 100k", HIT, 100000, 4 * KIB, 8 * KIB, 3, 1},
    {"1m", "hit among 1M", HIT, 1000000, 4 * KIB, 8 * KIB, 3, 1},
    {"irregular-1k", "hit among 1k, irregularly spaced", HIT, 1000, 4 * KIB, 0, 2, 0},
    {"irregular-100k", "hit among 100k, irregularly spaced", HIT, 100000, 4 * KIB, 0, 2, 0},
    {"aligned-1k", "hit among 1k, aligned to 1 GiB", HIT, 1000, 4 * KIB, GIB, 2, 0},
    {"aligned-100k", "hit among 100k, aligned to 2 MiB", HIT, 100000, 4 * KIB, 2 * MIB, 2, 0},
    {"inside", "hit at a random offset in 100k of 1 MiB", HIT_INSIDE, 100000, MIB, 2 * MIB, 1, 0},
    {"inside-odd", "the same, irregularly spaced", HIT_INSIDE, 100000, MIB, 0, 1, 0},
    {"window", "hit among 1k, 32 leases out", HIT_WINDOW, 1000, 4 * KIB, 8 * KIB, 0, 0},
    {"shared", "two threads, one buffer", HIT_SHARED, 1, 4 * KIB, 8 * KIB, 20, 0},
    {"stalled", "slowest hit beside a 1 ms registration", HIT_STALLED, 1, 4 * KIB, 8 * KIB, 100, 0},
    {"miss", "miss, release and invalidate", MISS, 0, 4 * KIB, 8 * KIB, 0.4, 0},
    {"miss-1k", "the same among 1k", MISS, 1000, 4 * KIB, 8 * KIB, 0.4, 0},
    {"miss-cpu", "the same among 1k, CPU time of all threads", MISS_CPU, 1000, 4 * KIB, 8 * KIB, 0, 0},
    {"memory-100k", "bytes a region, 100k", MEMORY, 100000, 4 * KIB, 8 * KIB, 200, 0},
    {"memory-1m", "bytes a region, 1M", MEMORY, 1000000, 4 * KIB, 8 * KIB, 200, 0},
    {"memory-long", "bytes a region, 100k of 1 MiB", MEMORY, 100000, MIB, 0, 200, 0},
    {"tree-1k", "tree: find among 1k", TREE_FIND, 1000, 4 * KIB, 8 * KIB, 0, 0},
    {"tree-100k", "tree: find among 100k", TREE_FIND, 100000, 4 * KIB, 8 * KIB, 0, 0},
    {"tree-update-1k", "tree: insert and delete among 1k", TREE_UPDATE, 1000, 4 * KIB, 8 * KIB, 0, 0},
    {"tree-update-100k", "tree: insert and delete among 100k", TREE_UPDATE, 100000, 4 * KIB, 8 * KIB, 0, 0},
};

enum { WORKLOADS = sizeof(workloads) / sizeof(workloads[0]) };

static inline bool is_tree_work(const struct workload *workload)
{
    return workload->work == TREE_FIND || workload->work == TREE_UPDATE;
}

#endif
