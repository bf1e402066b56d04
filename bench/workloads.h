/* What the cache benchmark measures, and the targets. */
#ifndef BENCH_WORKLOADS_H
#define BENCH_WORKLOADS_H

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

enum work {
    HIT,         /* acquire and release a random cached buffer */
    HIT_INSIDE,  /* the same, for 4 KiB at a random offset */
    HIT_WINDOW,  /* the same as HIT, but with 32 leases out at a time */
    HIT_SHARED,  /* two threads at once; wall time over both threads' hits */
    HIT_STALLED, /* the slowest hit during each of another thread's registrations, which take 1 ms */
    HIT_CHURN,   /* the percentile in its name, of hits beside a thread that misses and invalidates */
    HIT_MALLOC,  /* the same as HIT, with a small malloc and free between hits */
    ALLOCATE,    /* those two alone */
    MISS,        /* acquire, release and invalidate a buffer between the cached ones, touching neither */
    MISS_CPU,    /* the same, in CPU time of all threads */
    EVICT,       /* acquire and release the buffers in turn, with room for a sixteenth of them */
    MEMORY,      /* growth of the resident set, a region */
    TREE_FIND,
    TREE_UPDATE, /* insert and delete */
    /* Traces are counted, not timed. The first two move a window over `count` times its size. */
    SLIDING, /* by half a window, twice over */
    WINDOWS, /* at random */
    ZIPF,    /* buffer n is picked in proportion to 1/n, with room for a quarter of them */
};

/* What is counted of a trace. */
enum tally {
    LATE_HITS = 1,    /* percent, in its second half */
    MIB_PINNED,       /* by all its pins */
    PINNED_TO_MISSED, /* those bytes, over the bytes of the requests that missed */
};

struct workload {
    const char *name;
    const char *title; /* NULL if it is only a point of a plot */
    enum work work;
    size_t count, size; /* of the cached buffers */
    size_t stride;      /* between their starts; 0 for random gaps */
    double target;      /* the least ratio to UCX with limits; or see print_bound() in compare.c; 0 for none */
    double unbounded;   /* the least ratio to unbounded UCX; 0 for none */
    enum tally tally;
};

static const struct workload workloads[] = {
    {"one", "hit, one buffer", HIT, 1, 4 * KIB, 8 * KIB, 2.5, 1, 0},
    {"10", NULL, HIT, 10, 4 * KIB, 8 * KIB, 0, 0, 0},
    {"100", NULL, HIT, 100, 4 * KIB, 8 * KIB, 0, 0, 0},
    {"1k", "hit among 1k", HIT, 1000, 4 * KIB, 8 * KIB, 3, 1, 0},
    {"10k", NULL, HIT, 10000, 4 * KIB, 8 * KIB, 0, 0, 0},
    {"100k", "hit among 100k", HIT, 100000, 4 * KIB, 8 * KIB, 4.5, 1, 0},
    {"1m", "hit among 1M", HIT, 1000000, 4 * KIB, 8 * KIB, 4.5, 1, 0},
    {"irregular-1k", "hit among 1k, irregularly spaced", HIT, 1000, 4 * KIB, 0, 2, 0, 0},
    {"irregular-100k", "hit among 100k, irregularly spaced", HIT, 100000, 4 * KIB, 0, 2, 0, 0},
    {"aligned-1k", "hit among 1k, aligned to 1 GiB", HIT, 1000, 4 * KIB, GIB, 2, 0, 0},
    {"aligned-100k", "hit among 100k, aligned to 2 MiB", HIT, 100000, 4 * KIB, 2 * MIB, 2, 0, 0},
    {"inside", "hit at a random offset in 100k of 1 MiB", HIT_INSIDE, 100000, MIB, 2 * MIB, 1.5, 0, 0},
    {"inside-odd", "the same, irregularly spaced", HIT_INSIDE, 100000, MIB, 0, 1.5, 0, 0},
    {"window", "hit among 1k, 32 leases out", HIT_WINDOW, 1000, 4 * KIB, 8 * KIB, 0, 0, 0},
    {"shared", "two threads, one buffer", HIT_SHARED, 1, 4 * KIB, 8 * KIB, 20, 0, 0},
    {"stalled", "slowest hit beside a 1 ms registration", HIT_STALLED, 1, 4 * KIB, 8 * KIB, 100, 0, 0},
    {"stalled-99.9", "the same, 99.9th percentile", HIT_STALLED, 1, 4 * KIB, 8 * KIB, 100, 0, 0},
    {"churn-50", NULL, HIT_CHURN, 100, 4 * KIB, 8 * KIB, 0, 0, 0},
    {"churn-75", NULL, HIT_CHURN, 100, 4 * KIB, 8 * KIB, 0, 0, 0},
    {"churn-90", NULL, HIT_CHURN, 100, 4 * KIB, 8 * KIB, 0, 0, 0},
    {"churn-95", NULL, HIT_CHURN, 100, 4 * KIB, 8 * KIB, 0, 0, 0},
    {"churn-99", NULL, HIT_CHURN, 100, 4 * KIB, 8 * KIB, 0, 0, 0},
    {"churn-99.9", NULL, HIT_CHURN, 100, 4 * KIB, 8 * KIB, 0, 0, 0},
    {"hooks-one", "KERNEL with hooks: hit, one buffer", HIT, 1, 4 * KIB, 8 * KIB, 1.5, 0, 0},
    {"hooks-1k", "the same among 1k", HIT, 1000, 4 * KIB, 8 * KIB, 0, 0, 0},
    {"hooks-shared", "the same, two threads, one buffer", HIT_SHARED, 1, 4 * KIB, 8 * KIB, 15, 0, 0},
    {"hooks-between", "the same, malloc and free between hits", HIT_MALLOC, 1, 64 * KIB, 64 * KIB, 1, 0, 0},
    {"hooks-malloc", "malloc and free alone, wrapped only by us", ALLOCATE, 1, 4 * KIB, 8 * KIB, 0.87, 0, 0},
    {"miss", "miss, release and invalidate", MISS, 0, 4 * KIB, 8 * KIB, 0.7, 0, 0},
    {"miss-1k", "the same among 1k", MISS, 1000, 4 * KIB, 16 * KIB, 0.4, 0, 0},
    {"miss-cpu", "the same among 1k, CPU time of all threads", MISS_CPU, 1000, 4 * KIB, 16 * KIB, 0, 0, 0},
    {"evict", "cycling through evictions, room for 1k", EVICT, 16000, 4 * KIB, 8 * KIB, 0.5, 0, 0},
    {"evict-64", "the same, room for 64", EVICT, 1024, 4 * KIB, 8 * KIB, 0.5, 0, 0},
    {"windows", "random 1 MiB windows in 64 MiB: late hits, %", WINDOWS, 64, MIB, 0, 95, 0, LATE_HITS},
    {"windows-pinned", "the same: MiB pinned", WINDOWS, 64, MIB, 0, 0, 0, MIB_PINNED},
    {"windows-ratio", "the same: pinned over missed", WINDOWS, 64, MIB, 0, 3, 0, PINNED_TO_MISSED},
    {"sliding", "a 1 MiB window sliding over 1 GiB: late hits, %", SLIDING, 1024, MIB, 0, 0, 0, LATE_HITS},
    {"sliding-pinned", "the same: MiB pinned", SLIDING, 1024, MIB, 0, 0, 0, MIB_PINNED},
    {"sliding-ratio", "the same: pinned over missed", SLIDING, 1024, MIB, 0, 3, 0, PINNED_TO_MISSED},
    {"zipf", "Zipf among 1k buffers, room for 250: late hits, %", ZIPF, 1000, 64 * KIB, 128 * KIB, 3, 0, LATE_HITS},
    {"zipf-pinned", "the same: MiB pinned", ZIPF, 1000, 64 * KIB, 128 * KIB, 0, 0, MIB_PINNED},
    {"memory-100k", "bytes a region, 100k", MEMORY, 100000, 4 * KIB, 8 * KIB, 150, 0, 0},
    {"memory-1m", "bytes a region, 1M", MEMORY, 1000000, 4 * KIB, 8 * KIB, 150, 0, 0},
    {"memory-long", "bytes a region, 100k of 1 MiB", MEMORY, 100000, MIB, 0, 200, 0, 0},
    {"tree-1k", "tree: find among 1k", TREE_FIND, 1000, 4 * KIB, 8 * KIB, 0, 0, 0},
    {"tree-100k", "tree: find among 100k", TREE_FIND, 100000, 4 * KIB, 8 * KIB, 0, 0, 0},
    {"tree-update-1k", "tree: insert and delete among 1k", TREE_UPDATE, 1000, 4 * KIB, 8 * KIB, 0, 0, 0},
    {"tree-update-100k", "tree: insert and delete among 100k", TREE_UPDATE, 100000, 4 * KIB, 8 * KIB, 0, 0, 0},
};

enum { WORKLOADS = sizeof(workloads) / sizeof(workloads[0]) };

static inline bool is_tree_work(const struct workload *workload)
{
    return workload->work == TREE_FIND || workload->work == TREE_UPDATE;
}

/* These run on memory from malloc, under the kernel monitor, with libpincache-hooks preloaded. */
static inline bool is_hooked(const struct workload *workload)
{
    return strncmp(workload->name, "hooks-", 6) == 0;
}

/* How many regions fit, or 0 if all do. */
static inline size_t room_of(const struct workload *workload)
{
    return workload->work == EVICT ? workload->count / 16 : workload->work == ZIPF ? workload->count / 4 : 0;
}

#endif
