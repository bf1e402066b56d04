/* The pool beside its peers. A step frees a random one of the live blocks and allocates another. */
#include <math.h>
#include <pthread.h>
#include <stdbool.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../null_backend.h"
#include "allocator.h"

#define BASIC_TARGET 10.0
#define MALLOC_TARGET 1.0
#define PINNED_TARGET 1.3
#define HOLES_TARGET 1.5

enum { POOL, MALLOC, BASIC, PEERS };
enum { MAX_THREADS = 2, LIVE = 10000, SMALLEST = 64, LARGEST = 1 << 20 };
enum { SCRIPT = 1 << 18, WARM_UP_TURNS = 50, BATCH = 100 };

static const struct allocator *const allocators[PEERS] = {&pool_allocator, &malloc_allocator, &basic_allocator};

struct scenario {
    const char *name;
    size_t threads;
    bool handed_over; /* the main thread allocates the first blocks */
};

struct step {
    uint32_t slot, size;
};

/* One thread's blocks from one peer. */
struct holdings {
    _Alignas(128) size_t steps;
    size_t bytes, peak_bytes;
    struct {
        void *addr;
        size_t size;
    } blocks[LIVE];
};

struct worker {
    struct step script[SCRIPT]; /* drawn beforehand, and the same for each peer */
    struct holdings holdings[PEERS];
    double rate[PEERS][ROUNDS]; /* steps a nanosecond */
    size_t live_bytes[ROUNDS];  /* in the pool, after each round */
};

static struct worker workers[MAX_THREADS];
static pthread_barrier_t turn;

void backend_pin(void)
{
}

static void write_script(struct worker *worker, size_t slots)
{
    for (size_t i = 0; i < SCRIPT; i++) {
        const double fraction = (double)random_below(UINT32_MAX) / UINT32_MAX;

        worker->script[i].slot = (uint32_t)(i < slots ? i : random_below(slots));
        worker->script[i].size = (uint32_t)(SMALLEST * pow((double)LARGEST / SMALLEST, fraction));
    }
}

static void run_steps(struct worker *worker, size_t peer, size_t count)
{
    struct holdings *const own = &worker->holdings[peer];

    while (count--) {
        const struct step step = worker->script[own->steps++ % SCRIPT];

        if (own->blocks[step.slot].addr)
            allocators[peer]->free(own->blocks[step.slot].addr);
        own->blocks[step.slot].addr = allocators[peer]->alloc(step.size);
        own->bytes += step.size - own->blocks[step.slot].size;
        own->blocks[step.slot].size = step.size;
        own->peak_bytes = own->bytes > own->peak_bytes ? own->bytes : own->peak_bytes;
    }
}

/* Turns end by the clock, so that both threads run for the whole of each. */
static double take_turn(struct worker *worker, size_t peer)
{
    pthread_barrier_wait(&turn);

    const double start = now_ns();
    for (size_t steps = BATCH;; steps += BATCH) {
        run_steps(worker, peer, BATCH);
        const double elapsed = now_ns() - start;
        if (elapsed >= TURN_TIME)
            return (double)steps / elapsed;
    }
}

static void *work(void *argument)
{
    struct worker *const worker = argument;

    for (size_t peer = 0; peer < PEERS; peer++) {
        run_steps(worker, peer, LIVE);
        for (size_t i = 0; i < WARM_UP_TURNS; i++)
            take_turn(worker, peer);
    }
    for (size_t round = 0; round < ROUNDS; round++) {
        for (size_t peer = 0; peer < PEERS; peer++)
            worker->rate[peer][round] = take_turn(worker, peer);
        worker->live_bytes[round] = worker->holdings[POOL].bytes;
    }
    return NULL;
}

static void print_ratio(double ratio, double target, bool at_least)
{
    printf(" %.2f× (at %s %g×%s) |", ratio, at_least ? "least" : "most", target,
           (at_least ? ratio < target : ratio > target) ? ", MISSED" : "");
}

static void print_speeds(size_t threads)
{
    double times[PEERS][ROUNDS];

    for (size_t peer = 0; peer < PEERS; peer++)
        for (size_t round = 0; round < ROUNDS; round++) {
            double rate = 0;

            for (size_t i = 0; i < threads; i++)
                rate += workers[i].rate[peer][round];
            times[peer][round] = 1 / rate;
        }

    const double over_malloc = median_ratio(times[MALLOC], times[POOL]);
    const double over_basic = median_ratio(times[BASIC], times[POOL]);
    for (size_t peer = 0; peer < PEERS; peer++)
        printf(" %.0f |", median(times[peer], ROUNDS));
    print_ratio(over_malloc, MALLOC_TARGET, true);
    print_ratio(over_basic, BASIC_TARGET, true);
}

/* The peak of one thread is exact. That of two is sampled between turns, and so can only be too low. */
static size_t peak_live(size_t threads)
{
    size_t peak = threads == 1 ? workers[0].holdings[POOL].peak_bytes : 0;

    for (size_t round = 0; round < ROUNDS; round++) {
        const size_t live = workers[0].live_bytes[round] + workers[1].live_bytes[round];

        peak = live > peak ? live : peak;
    }
    return peak;
}

static void compare(struct scenario scenario)
{
    const size_t threads = scenario.threads;
    struct pincache *caches[PEERS];
    pthread_t ids[MAX_THREADS];

    for (size_t peer = 0; peer < PEERS; peer++) {
        REQUIRE(null_open(PINCACHE_MONITOR_AUTO, &caches[peer]) == 0);
        allocators[peer]->open(caches[peer]);
    }
    REQUIRE(pthread_barrier_init(&turn, NULL, (unsigned)threads) == 0);
    for (size_t i = 0; i < threads; i++) {
        write_script(&workers[i], LIVE / threads);
        for (size_t peer = 0; scenario.handed_over && peer < PEERS; peer++)
            run_steps(&workers[i], peer, LIVE / threads);
    }
    for (size_t i = 0; i < threads; i++)
        REQUIRE(pthread_create(&ids[i], NULL, work, &workers[i]) == 0);
    for (size_t i = 0; i < threads; i++)
        pthread_join(ids[i], NULL);

    const struct pincache_stats stats = stats_of(caches[POOL]);
    /* With no unpins, what is pinned now is the peak. */
    REQUIRE(stats.unpins == 0);
    printf("| %s | %s |", scenario.name, stats.monitor == PINCACHE_MONITOR_KERNEL ? "KERNEL" : "OFF");
    print_speeds(threads);
    print_ratio((double)stats.pinned_bytes / (double)peak_live(threads), PINNED_TARGET, false);
    printf("\n");
}

/* One allocation and its free, beside @holes free blocks that are just too small for it. */
static double time_beside_holes(struct pincache *cache, size_t holes)
{
    enum { HOLE = 4096, PAIRS = 50000 };
    void **const blocks = calloc(holes, sizeof(*blocks));

    REQUIRE(blocks);
    pool_allocator.open(cache);
    for (size_t i = 0; i < 2 * holes; i++)
        blocks[i / 2] = pool_allocator.alloc(HOLE);
    for (size_t i = 0; i < holes; i++)
        pool_allocator.free(blocks[i]);

    const double start = now_ns();
    for (size_t i = 0; i < PAIRS; i++)
        pool_allocator.free(pool_allocator.alloc(HOLE + 16));
    const double each = (now_ns() - start) / PAIRS;
    pool_allocator.close();
    free(blocks);
    return each;
}

static void report_holes(void)
{
    double few[ROUNDS], many[ROUNDS];
    struct pincache *cache;

    REQUIRE(null_open(PINCACHE_MONITOR_AUTO, &cache) == 0);
    for (size_t round = 0; round < ROUNDS; round++) {
        few[round] = time_beside_holes(cache, 100);
        many[round] = time_beside_holes(cache, 100000);
    }
    REQUIRE(pincache_close(cache) == 0);

    const double ratio = median_ratio(many, few);
    printf("\n| Nanoseconds | beside 100 holes | beside 100,000 | Growth (target) |\n| --- | --- | --- | --- |\n");
    printf("| alloc and free | %.0f | %.0f |", median(few, ROUNDS), median(many, ROUNDS));
    print_ratio(ratio, HOLES_TARGET, false);
    printf("\n");
}

/* In a process of its own, so that each row starts with fresh heaps. */
static void compare_in_child(struct scenario scenario)
{
    int status;

    fflush(stdout);
    const pid_t child = fork();
    if (child == 0) {
        compare(scenario);
        fflush(stdout);
        _exit(0);
    }
    REQUIRE(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

int main(void)
{
    printf("| Threads | Monitor | pool, ns | `malloc` plus acquire, ns | `basic`, ns | Against `malloc` (target) | "
           "Against `basic` (target) | Pinned to peak live (target) |\n");
    printf("| --- | --- | --- | --- | --- | --- | --- | --- |\n");
    compare_in_child((struct scenario){"1", 1, false});
    compare_in_child((struct scenario){"2", 2, false});
    compare_in_child((struct scenario){"2, on a third's blocks", 2, true});
    report_holes();
    return 0;
}
