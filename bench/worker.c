/*
 * Runs one workload on one peer: PEER VARIANT WORKLOAD [STEPS].
 *
 * For each byte on stdin it runs one turn and prints the figure (see side.h). With STEPS it instead runs that many
 * steps in profiled_steps(), and prints how many operations that was. A peer that does not run the workload exits
 * without printing anything.
 */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "peer.h"

#define BASE ((uintptr_t)1 << 44)

/* How long the other thread's registrations take, in nanoseconds. Under churn it rests as long between them. */
#define STALL_TIME 1e6
#define CHURN_TIME 20e3

enum { STEP = 1024, STALLS = 9, SAMPLES = 1 << 20 };

/* Leases pass to the releasing thread through a ring, a batch at a time, as completions are polled. */
enum { RING = 2048, BATCH = 32, SLACK = 8 * BATCH };

static const struct workload *workload;
static uintptr_t *buffers, *order;
static size_t order_length, position, length;
static double counted; /* the figure of a workload that is not timed */

_Thread_local uint64_t bytes_pinned;

static _Atomic uint64_t pins;
static _Atomic bool slow_pins, pinning, helper_done, turn_over;
static pthread_barrier_t turn_starts, turn_ends;
static double helper_rate;
static double samples[SAMPLES]; /* times of single hits */

static _Alignas(64) void *leases[RING];
static _Alignas(64) _Atomic size_t acquired; /* how many leases have entered the ring */
static _Alignas(64) _Atomic size_t released; /* how many have left it */

static void spin(double nanoseconds)
{
    for (const double end = now_ns() + nanoseconds; now_ns() < end;)
        continue;
}

void backend_pin(void)
{
    /* Only one thread pins at a time. A locked addition here would add to the time of every miss. */
    atomic_store_explicit(&pins, atomic_load_explicit(&pins, memory_order_relaxed) + 1, memory_order_relaxed);
    if (atomic_load_explicit(&slow_pins, memory_order_relaxed)) {
        atomic_store_explicit(&pinning, true, memory_order_relaxed);
        spin(workload->work == HIT_CHURN ? CHURN_TIME : STALL_TIME);
        atomic_store_explicit(&pinning, false, memory_order_relaxed);
    }
}

static double resident_bytes(void)
{
    char line[128];
    double kib = 0;
    FILE *const file = fopen("/proc/self/smaps_rollup", "r");

    REQUIRE(file);
    while (fgets(line, sizeof(line), file))
        if (strncmp(line, "Anonymous:", 10) == 0)
            kib = strtod(line + 10, NULL);
    fclose(file);
    return kib * 1024;
}

static bool between_buffers(void)
{
    return workload->work == MISS || workload->work == MISS_CPU || workload->work == TREE_UPDATE;
}

/* Lay out the buffers, and draw the order of requests. That order is too long for a branch predictor to learn. */
static void plan(void)
{
    const size_t count = workload->count ? workload->count : 1;

    length = workload->work == HIT_INSIDE ? 4 * KIB : workload->size;
    order_length = ((workload->work == HIT_INSIDE ? 32 : 4) * count / STEP + 16) * STEP;
    if (workload->work == EVICT)
        order_length = count * STEP / 128;
    buffers = malloc(count * sizeof(*buffers));
    order = malloc(order_length * sizeof(*order));
    REQUIRE(buffers && order);
    buffers[0] = is_hooked(workload) ? (uintptr_t)aligned_alloc(4 * KIB, count * workload->stride) : BASE;
    REQUIRE(buffers[0]);
    for (size_t i = 1; i < count; i++)
        buffers[i] =
            buffers[i - 1] + (workload->stride ? workload->stride : workload->size + (1 + random_below(200)) * 4 * KIB);
    for (size_t i = 0; i < order_length; i++) {
        order[i] = buffers[workload->work == EVICT ? i % count : random_below(count)];
        if (workload->work == HIT_INSIDE)
            order[i] += random_below(workload->size - length);
        if (between_buffers())
            order[i] += workload->stride / 2;
    }
}

static void populate(void)
{
    const double before = resident_bytes();

    if (is_tree_work(workload))
        for (size_t i = 0; i < workload->count; i++)
            peer_tree_insert(buffers[i], workload->size);
    else if (workload->count)
        peer_touch(buffers, workload->count, workload->size);
    if (workload->work == HIT_WINDOW)
        peer_acquire(order, workload->out, length, leases);
    if (workload->work == MEMORY)
        counted = (resident_bytes() - before) / (double)workload->count;
}

/* Where request @i of a trace starts. */
static uintptr_t trace_request(size_t i)
{
    REQUIRE(workload->count > 0);
    const size_t span = (workload->count - 1) * length;
    double weight = 0;
    size_t rank = 0;

    if (workload->work == REALLOCATED) {
        static void *block;

        free(block);
        block = malloc(length);
        REQUIRE(block);
        return (uintptr_t)block;
    }
    if (workload->work == SLIDING)
        return BASE + i * (length / 2) % (span + length / 2);
    if (workload->work == WINDOWS)
        return BASE + random_below(span / (4 * KIB) + 1) * 4 * KIB;
    for (size_t n = 1; n <= workload->count; n++)
        weight += 1 / (double)n;
    weight *= (double)random_below(GIB) / GIB;
    while (rank + 1 < workload->count && (weight -= 1 / (double)(rank + 1)) > 0)
        rank++;
    /* A prime step, so that popularity does not follow the order of addresses. */
    return buffers[rank * 7919 % workload->count];
}

static double run_trace(void)
{
    const size_t requests = workload->work == SLIDING ? 4 * workload->count - 2
                            : workload->work == ZIPF  ? 100000
                                                      : 4000;
    size_t misses = 0, late_hits = 0;

    for (size_t i = 0; i < requests; i++) {
        const uint64_t before = bytes_pinned;

        peer_touch(&(uintptr_t){trace_request(i)}, 1, length);
        misses += bytes_pinned != before;
        late_hits += bytes_pinned == before && 2 * i >= requests;
    }
    if (workload->tally == LATE_HITS)
        return 200 * (double)late_hits / (double)requests;
    return (double)bytes_pinned / (double)(workload->tally == MIB_PINNED ? MIB : misses * length);
}

static inline void allocate_and_free(void)
{
    void *volatile const block = malloc(64);

    free(block);
}

/* Each acquire takes the place of the oldest lease. */
static void slide_window(const uintptr_t *addrs)
{
    static size_t oldest;

    for (size_t done = 0, some; done < STEP; done += some, oldest = (oldest + some) % workload->out) {
        some = workload->out - oldest < STEP - done ? workload->out - oldest : STEP - done;
        peer_replace(addrs + done, some, length, leases + oldest);
    }
}

/* Spin, but not for a whole time slice if the other thread needs this CPU. */
static void relax(unsigned *spins)
{
    if (++*spins % 4096 == 0)
        sched_yield();
}

static void hand_off(const uintptr_t *addrs)
{
    size_t at = atomic_load_explicit(&acquired, memory_order_relaxed);

    for (size_t done = 0; done < STEP; done += BATCH) {
        /* Both atomics pair with release_handed_off(). */
        for (unsigned spins = 0; at - atomic_load_explicit(&released, memory_order_acquire) > workload->out + SLACK;)
            relax(&spins);
        peer_acquire(addrs + done, BATCH, length, leases + at % RING);
        atomic_store_explicit(&acquired, at += BATCH, memory_order_release);
    }
}

/* The helper's turn: release all but the youngest `out` leases, as they come. */
static void release_handed_off(void)
{
    size_t at = atomic_load_explicit(&released, memory_order_relaxed);

    for (unsigned spins = 0; !atomic_load_explicit(&turn_over, memory_order_relaxed); relax(&spins)) {
        /* Both atomics pair with hand_off(). */
        const size_t end = atomic_load_explicit(&acquired, memory_order_acquire);

        for (; end - at >= workload->out + BATCH; at += BATCH, spins = 0)
            peer_release(leases + at % RING, BATCH);
        if (spins == 0)
            atomic_store_explicit(&released, at, memory_order_release);
    }
}

static void run_step(const uintptr_t *addrs)
{
    if (workload->work == TREE_FIND) {
        peer_tree_find(addrs, STEP, length);
    } else if (workload->work == HIT_WINDOW) {
        slide_window(addrs);
    } else if (workload->work == HIT_HANDOFF) {
        hand_off(addrs);
    } else if (workload->work == HIT_HANDLE && peer_touch_by_handle) {
        peer_touch_by_handle(addrs, STEP, length);
    } else if (workload->work == ALLOCATE) {
        for (size_t i = 0; i < STEP; i++)
            allocate_and_free();
    } else if (workload->work == HIT_MALLOC) {
        for (size_t i = 0; i < STEP; i++) {
            allocate_and_free();
            peer_touch(&addrs[i], 1, length);
        }
    } else if (workload->work == TREE_UPDATE) {
        for (size_t i = 0; i < STEP; i++) {
            peer_tree_insert(addrs[i], length);
            peer_tree_delete(addrs[i], length);
        }
    } else if (between_buffers()) {
        for (size_t i = 0; i < STEP; i++) {
            peer_touch(&addrs[i], 1, length);
            peer_invalidate(addrs[i], length);
        }
    } else {
        peer_touch(addrs, STEP, length);
    }
}

/* Returns how many operations fitted in one turn, and how long they took. */
static uint64_t run_for_a_turn(size_t *at, double *elapsed)
{
    const double start = now_ns();
    uint64_t done = 0;

    do {
        run_step(order + *at);
        *at = (*at + STEP) % order_length;
        done += STEP;
    } while ((*elapsed = now_ns() - start) < TURN_TIME);
    return done;
}

/* Bind this thread to the @nth of the allowed CPUs. On one CPU, two threads would take turns instead of contending. */
static void take_cpu(int nth)
{
    cpu_set_t allowed, one;

    REQUIRE(sched_getaffinity(getppid(), sizeof(allowed), &allowed) == 0);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, &allowed) && nth-- == 0) {
            CPU_ZERO(&one);
            CPU_SET(cpu, &one);
            sched_setaffinity(0, sizeof(one), &one);
        }
    }
}

/* Every worker has this second thread, since glibc skips its atomic instructions in a single-threaded process. */
static void *helper(void *unused)
{
    uintptr_t fresh = BASE + GIB;
    size_t at = 0;
    double elapsed;

    (void)unused;
    take_cpu(1);
    for (;;) {
        pthread_barrier_wait(&turn_starts);
        if (workload->work == HIT_SHARED) {
            const uint64_t done = run_for_a_turn(&at, &elapsed);

            helper_rate = (double)done / elapsed;
        } else if (workload->work == HIT_HANDOFF) {
            release_handed_off();
        } else if (workload->work == HIT_CHURN) {
            for (const double end = now_ns() + TURN_TIME; now_ns() < end; spin(CHURN_TIME)) {
                peer_touch(&fresh, 1, length);
                peer_invalidate(fresh, length);
            }
            atomic_store_explicit(&helper_done, true, memory_order_relaxed);
        } else {
            for (int i = 0; i < STALLS; i++, fresh += workload->stride) {
                usleep(200);
                peer_touch(&fresh, 1, length);
            }
            atomic_store_explicit(&helper_done, true, memory_order_relaxed);
        }
        pthread_barrier_wait(&turn_ends);
    }
    return NULL;
}

static void start_slow_pins(void)
{
    atomic_store_explicit(&slow_pins, true, memory_order_relaxed);
    atomic_store_explicit(&helper_done, false, memory_order_relaxed);
    pthread_barrier_wait(&turn_starts);
}

/* The time includes one reading of the clock. */
static double time_hit(const uintptr_t *addr)
{
    const double start = now_ns();

    peer_touch(addr, 1, length);
    return now_ns() - start;
}

/* The sample at the percentile that ends the workload's name, as in "churn-99"; or the slowest, if it has none. */
static double slow_sample(double *some, size_t count)
{
    const char *const dash = strchr(workload->name, '-');

    qsort(some, count, sizeof(*some), compare_doubles);
    return some[dash ? (size_t)((double)count * strtod(dash + 1, NULL) / 100) : count - 1];
}

/* Time the hits that begin during each of the helper's registrations. Returns the median of their slow_sample()s. */
static double stalled_turn(void)
{
    double slow[STALLS];
    size_t first[STALLS + 1] = {0}, seen = 0;

    start_slow_pins();
    while (!atomic_load_explicit(&helper_done, memory_order_relaxed)) {
        if (!atomic_load_explicit(&pinning, memory_order_relaxed) || seen == STALLS)
            continue;
        first[seen + 1] = first[seen];
        do
            samples[first[seen + 1]++] = time_hit(buffers);
        while (atomic_load_explicit(&pinning, memory_order_relaxed) &&
               first[seen + 1] - first[seen] < SAMPLES / STALLS);
        /* A registration that outlasts its share of the samples must not count twice. */
        while (atomic_load_explicit(&pinning, memory_order_relaxed))
            continue;
        seen++;
    }
    pthread_barrier_wait(&turn_ends);
    /* On one CPU the two threads might never meet. */
    REQUIRE(seen > 0);
    for (size_t i = 0; i < seen; i++)
        slow[i] = slow_sample(samples + first[i], first[i + 1] - first[i]);
    return median(slow, seen);
}

/* Hits come up to 4 µs apart. Back to back, nearly all would fall between the registrations. */
static double churn_turn(void)
{
    size_t count = 0;

    start_slow_pins();
    do {
        spin((double)random_below(4000));
        samples[count] = time_hit(&order[count % order_length]);
    } while (++count < SAMPLES && !atomic_load_explicit(&helper_done, memory_order_relaxed));
    pthread_barrier_wait(&turn_ends);
    return slow_sample(samples, count);
}

static void begin_turn(void)
{
    atomic_store_explicit(&turn_over, false, memory_order_relaxed);
    if (workload->work == HIT_SHARED || workload->work == HIT_HANDOFF)
        pthread_barrier_wait(&turn_starts);
}

static void end_turn(void)
{
    atomic_store_explicit(&turn_over, true, memory_order_relaxed);
    if (workload->work == HIT_SHARED || workload->work == HIT_HANDOFF)
        pthread_barrier_wait(&turn_ends);
}

static double timed_turn(void)
{
    const uint64_t pins_before = atomic_load_explicit(&pins, memory_order_relaxed);
    const double cpu_before = clock_ns(CLOCK_PROCESS_CPUTIME_ID);
    double elapsed;

    begin_turn();
    const uint64_t done = run_for_a_turn(&position, &elapsed);
    end_turn();

    /* If a hit registered, or a miss did not, the figure would be that of some other workload. */
    const bool misses = workload->work == MISS || workload->work == MISS_CPU || workload->work == EVICT;
    REQUIRE(atomic_load_explicit(&pins, memory_order_relaxed) - pins_before == (misses ? done : 0));
    if (workload->work == MISS_CPU)
        elapsed = clock_ns(CLOCK_PROCESS_CPUTIME_ID) - cpu_before;
    return 1 / ((double)done / elapsed + helper_rate);
}

static void run_steps(size_t steps)
{
    for (; steps; steps--, position = (position + STEP) % order_length)
        run_step(order + position);
}

/* bench/profile counts the instructions inside this function. */
static __attribute__((noinline)) void profiled_steps(size_t steps)
{
    run_steps(steps);
    printf("%zu\n", steps * STEP);
}

int main(int argc, char **argv)
{
    pthread_t thread;

    REQUIRE(argc == 3 || argc == 4);
    for (size_t i = 0; i < WORKLOADS; i++)
        if (strcmp(workloads[i].name, argv[2]) == 0)
            workload = &workloads[i];
    REQUIRE(workload);
    pthread_barrier_init(&turn_starts, NULL, 2);
    pthread_barrier_init(&turn_ends, NULL, 2);
    REQUIRE(pthread_create(&thread, NULL, helper, NULL) == 0);
    if ((is_tree_work(workload) && !peer_tree_find) || !peer_open(argv[1], workload))
        _exit(0);
    plan();
    if (workload->tally)
        counted = run_trace();
    else
        populate();
    if (workload->work == HIT_SHARED || workload->work == HIT_HANDOFF || workload->work == HIT_STALLED ||
        workload->work == HIT_CHURN)
        take_cpu(0);

    if (argc == 4) {
        begin_turn();
        run_steps(strtoul(argv[3], NULL, 10)); /* to warm up */
        profiled_steps(strtoul(argv[3], NULL, 10));
        end_turn();
        fflush(stdout);
        _exit(0);
    }
    while (getchar() != EOF) {
        printf("%f\n", workload->work == MEMORY || workload->tally ? counted
                       : workload->work == HIT_STALLED             ? stalled_turn()
                       : workload->work == HIT_CHURN               ? churn_turn()
                                                                   : timed_turn());
        fflush(stdout);
    }
    _exit(0);
}
