/*
 * What the kernel monitor costs: on a hit, in hit rate beside unmaps, and on the calls that it watches.
 *
 * With libpincache-hooks preloaded it gives the hit rates alone.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "null_backend.h"

#define SIZE (64 * KIB)
#define HIT_TARGET 1.2
#define HOOKED_RATE_TARGET 0.99

enum { HITS = 50000, USES = 100, CALLS = 200, MAPPINGS = 10000 };

static struct pincache *kernel, *host;
static char *buffer;

void backend_pin(void)
{
}

static void touch(struct pincache *cache, const char *memory)
{
    struct pincache_lease *lease;

    REQUIRE(pincache_acquire(cache, memory, SIZE, PINCACHE_LOCAL_WRITE, &lease) == 0);
    pincache_release(lease);
}

/* A mapping with its pages present, between two guards so that it joins no watched neighbour. */
static char *map(char *at)
{
    if (!at) {
        at = mmap(NULL, 3 * SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        REQUIRE(at != MAP_FAILED);
        at += SIZE;
    }
    REQUIRE(mmap(at, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_POPULATE, -1, 0) ==
            at);
    return at;
}

static double time_touches(struct pincache *cache, const char *memory, int count)
{
    const double start = now_ns();

    for (int i = 0; i < count; i++)
        touch(cache, memory);
    return (now_ns() - start) / count;
}

static double time_hits(struct pincache *cache)
{
    const uint64_t hits = stats_of(cache).hits;
    const double each = time_touches(cache, buffer, HITS);

    REQUIRE(stats_of(cache).hits - hits == HITS);
    return each;
}

static double time_probes(int uffd)
{
    const struct uffdio_writeprotect nothing = {0};
    const double start = now_ns();

    for (int i = 0; i < HITS; i++)
        ioctl(uffd, UFFDIO_WRITEPROTECT, &nothing);
    REQUIRE(errno == EINVAL);
    return (now_ns() - start) / HITS;
}

static void report_hits(void)
{
    const int uffd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);
    double watched[ROUNDS], probe[ROUNDS], unwatched[ROUNDS], sum[ROUNDS];

    REQUIRE(uffd >= 0 && ioctl(uffd, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API}) == 0);
    for (size_t i = 0; i < ROUNDS; i++) {
        watched[i] = time_hits(kernel);
        probe[i] = time_probes(uffd);
        unwatched[i] = time_hits(host);
        sum[i] = probe[i] + unwatched[i];
    }
    close(uffd);

    const double ratio = median_ratio(watched, sum);
    printf("| Nanoseconds | KERNEL hit | bare probe | HOST hit | Against their sum (target) |\n");
    printf("| --- | --- | --- | --- | --- |\n");
    printf("| hit, one buffer | %.0f | %.0f | %.1f | %.2f× (at most %g×%s) |\n\n", median(watched, ROUNDS),
           median(probe, ROUNDS), median(unwatched, ROUNDS), ratio, HIT_TARGET, ratio > HIT_TARGET ? ", MISSED" : "");
}

static void *hit_alongside(void *result)
{
    *(double *)result = time_touches(kernel, buffer, HITS);
    return NULL;
}

/* Each thread's own time for a hit, while two make them at once. */
static double time_shared_hits(void)
{
    pthread_t thread;
    double theirs;

    REQUIRE(pthread_create(&thread, NULL, hit_alongside, &theirs) == 0);
    const double ours = time_touches(kernel, buffer, HITS);
    pthread_join(thread, NULL);
    return (ours + theirs) / 2;
}

static double time_misses(struct pincache *cache)
{
    const double start = now_ns();

    for (int i = 0; i < USES; i++) {
        pincache_invalidate(cache, buffer, SIZE);
        touch(cache, buffer);
    }
    return (now_ns() - start) / USES;
}

/* The costs that could grow with the number of mappings. */
static void report_slow_paths(void)
{
    char *const many = mmap(NULL, MAPPINGS * SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    double shared_hit[ROUNDS], watched[ROUNDS], unwatched[ROUNDS], unwatchable[ROUNDS];

    REQUIRE(many != MAP_FAILED);
    for (size_t i = 0; i < MAPPINGS; i += 2)
        REQUIRE(mmap(many + i * SIZE, SIZE, PROT_READ, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED);
    for (size_t i = 0; i < ROUNDS; i++) {
        shared_hit[i] = time_shared_hits();
        watched[i] = time_misses(kernel);
        unwatched[i] = time_misses(host);
        unwatchable[i] = time_touches(kernel, many + (MAPPINGS - 2) * SIZE, USES);
    }
    REQUIRE(munmap(many, MAPPINGS * SIZE) == 0);
    printf("| Among 10,000 mappings | Nanoseconds |\n| --- | --- |\n");
    printf("| KERNEL hit, for each of two threads | %.0f |\n", median(shared_hit, ROUNDS));
    printf("| KERNEL miss and invalidate | %.0f |\n", median(watched, ROUNDS));
    printf("| HOST miss and invalidate | %.0f |\n", median(unwatched, ROUNDS));
    printf("| KERNEL use of shared memory | %.0f |\n\n", median(unwatchable, ROUNDS));
}

struct unmapper {
    useconds_t pause;
    uint64_t unmaps;
    _Atomic bool stop;
};

static void *keep_unmapping(void *argument)
{
    struct unmapper *const unmapper = argument;
    char *const memory = map(NULL);

    /* A cache of its own, so that its misses stay out of the count. */
    struct pincache *cache;
    REQUIRE(null_open(PINCACHE_MONITOR_KERNEL, &cache) == 0);
    for (; !atomic_load_explicit(&unmapper->stop, memory_order_relaxed); unmapper->unmaps++) {
        touch(cache, memory);
        /* Mapping over it is an unmap that leaves no hole for another thread's mapping to fall into. */
        map(memory);
        if (unmapper->pause)
            usleep(unmapper->pause);
    }
    REQUIRE(pincache_close(cache) == 0);
    return NULL;
}

/* Requests come at a steady pace. Back to back, nearly all would fall in the quiet moments and flatter the rate. */
static void report_hit_rate(useconds_t pause)
{
    struct unmapper unmapper = {.pause = pause};
    const uint64_t uncached = stats_of(kernel).uncached;
    double requests = 0, lookups_hit = 0, acquiring = 0;
    pthread_t thread;

    REQUIRE(pthread_create(&thread, NULL, keep_unmapping, &unmapper) == 0);
    const double start = now_ns();
    while (now_ns() - start < 1e9) {
        struct pincache_lease *lease;

        for (const double next = now_ns() + (double)random_below(200000); now_ns() < next;)
            continue;
        if (pincache_lookup(kernel, buffer, SIZE, PINCACHE_LOCAL_WRITE, &lease) == 0) {
            pincache_release(lease);
            lookups_hit++;
        }
        const double before = now_ns();
        touch(kernel, buffer);
        acquiring += now_ns() - before;
        requests++;
    }
    atomic_store_explicit(&unmapper.stop, true, memory_order_relaxed);
    pthread_join(thread, NULL);

    const double lookups = lookups_hit / requests,
                 acquires = 1 - (double)(stats_of(kernel).uncached - uncached) / requests;
    const bool missed = stats_of(kernel).hooks && (lookups <= HOOKED_RATE_TARGET || acquires <= HOOKED_RATE_TARGET);
    printf("| %.0f | %.1f%% | %.1f%%%s | %.1f |\n", (double)unmapper.unmaps * 1e9 / (now_ns() - start), 100 * lookups,
           100 * acquires, missed ? " (above 99%, MISSED)" : "", acquiring / requests / 1e3);
}

/* The median of one call, in microseconds, on a region that @cache holds. */
static double time_call(struct pincache *cache, char *memory, bool discard)
{
    double took[CALLS];

    for (size_t i = 0; i < CALLS; i++) {
        touch(cache, map(memory));
        const double start = now_ns();
        REQUIRE((discard ? madvise(memory, SIZE, MADV_DONTNEED) : munmap(memory, SIZE)) == 0);
        took[i] = (now_ns() - start) / 1e3;
    }
    map(memory);
    return median(took, CALLS);
}

static void report_call(const char *name, bool discard)
{
    char *const memory = map(NULL);
    double watched[ROUNDS], unwatched[ROUNDS], added[ROUNDS];

    for (size_t i = 0; i < ROUNDS; i++) {
        watched[i] = time_call(kernel, memory, discard);
        unwatched[i] = time_call(host, memory, discard);
        added[i] = watched[i] - unwatched[i];
    }
    printf("| %s of 64 KiB | %.1f | %.1f | %.1f |\n", name, median(unwatched, ROUNDS), median(watched, ROUNDS),
           median(added, ROUNDS));
}

int main(void)
{
    const int error = null_open(PINCACHE_MONITOR_KERNEL, &kernel);

    if (error) {
        printf("The kernel monitor was not measured: it does not work here (%s).\n", strerror(-error));
        return 0;
    }
    REQUIRE(null_open(PINCACHE_MONITOR_HOST, &host) == 0);
    buffer = map(NULL);
    touch(kernel, buffer);
    touch(host, buffer);
    const bool hooked = stats_of(kernel).hooks;
    if (!hooked) {
        report_hits();
        report_slow_paths();
    }

    printf("| Another thread's unmaps a second%s | lookups that hit | acquires that hit | mean acquire, µs |\n",
           hooked ? ", with hooks" : "");
    printf("| --- | --- | --- | --- |\n");
    report_hit_rate(1000);
    report_hit_rate(100);
    report_hit_rate(0);
    if (hooked)
        return 0;

    printf("\n| Microseconds | unwatched | watched | added |\n| --- | --- | --- | --- |\n");
    report_call("munmap", false);
    report_call("MADV_DONTNEED", true);
    return 0;
}
