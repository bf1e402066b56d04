/*
 * Usage: host SECONDS MONITOR...
 *
 * The cache must not harm its host (P6). Each episode runs the program of host.c with the same random numbers in two
 * new processes: first with no cache, and then with a cache under a MONITOR (kernel, hooks or wide). Every call must
 * have the same outcome as it had with no cache.
 */
#include <inttypes.h>
#include <signal.h>

#include "host.h"
#include "monitor/inspect.h"

enum {
    STEPS = 200,
    MAX_OUTCOMES = 1 << 18,
    /* For the library's own memory and stacks, and for mappings that stay apart because only one of them is watched. */
    MORE_MAPPINGS = 96,
    PATIENCE = 120, /* seconds for an episode */
};

/* Shared with the processes of an episode. */
static struct {
    int64_t outcome[MAX_OUTCOMES];
    uint64_t compared, hits;
} * transcript;

struct episode {
    struct random random;
    const char *monitor_name; /* NULL for the run with no cache */
    enum pincache_monitor monitor;
};

static const struct episode *episode;
static struct recorder *recorder;
static size_t position;

static void observe_within(const char *call, int64_t outcome, int64_t allowance)
{
    CHECK(position < MAX_OUTCOMES);
    int64_t *const usual = &transcript->outcome[position++];

    if (!episode->monitor_name) {
        *usual = outcome;
        return;
    }
    transcript->compared++;
    if (allowance ? outcome > *usual + allowance : outcome != *usual) {
        fprintf(stderr, "%s: %" PRId64 " under the %s monitor, and %" PRId64 " with no cache (outcome %zu)\n", call,
                outcome, episode->monitor_name, *usual, position);
        check_failed(__FILE__, __LINE__, "P6: the host notices the cache");
    }
}

static void observe(const char *call, int64_t outcome)
{
    observe_within(call, outcome, 0);
}

static void send(const void *addr, size_t length)
{
    if (recorder)
        use(recorder, addr, length, PINCACHE_LOCAL_WRITE);
}

static void hung(int number)
{
    (void)number;
    check_failed(__FILE__, __LINE__, "P6: the host hangs");
}

static void run_episode(void *argument)
{
    static const struct world world = {send, observe};

    episode = argument;
    CHECK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = hung}, NULL) == 0);
    alarm(PATIENCE);
    host_begin(&world, episode->random);
    if (episode->monitor_name)
        recorder = recorder_open(episode->monitor,
                                 episode->random.state & 1 << 20 ? PINCACHE_RECLAIM_MANUAL : PINCACHE_RECLAIM_THREAD);
    for (size_t step = 1; step <= STEPS; step++) {
        host_step();
        if (step % 50 == 0)
            observe_within("the number of mappings", (int64_t)count_mappings(), MORE_MAPPINGS);
    }
    if (recorder) {
        transcript->hits += stats_of(recorder->cache).hits;
        recorder_close(recorder);
        recorder = NULL;
    }
    /* /proc still counts a thread for a moment after it has been joined. */
    for (const double end = seconds_now() + 10; status_of("Threads") > 1 && seconds_now() < end;)
        usleep(1000);
    observe("the threads after the last close", (int64_t)status_of("Threads"));
    observe("the descriptors after the last close", (int64_t)open_descriptors());
    for (size_t step = 0; step < STEPS / 10; step++)
        host_step();
    host_end();
}

static enum pincache_monitor monitor_called(const char *name)
{
    return strcmp(name, "kernel") == 0  ? PINCACHE_MONITOR_KERNEL
           : strcmp(name, "hooks") == 0 ? PINCACHE_MONITOR_HOOKS
           : strcmp(name, "wide") == 0  ? PINCACHE_MONITOR_WIDE
                                        : PINCACHE_MONITOR_AUTO;
}

static void compare_for(double seconds, const char *monitor_name)
{
    const double end = seconds_now() + seconds;
    size_t count = 0;

    transcript->compared = transcript->hits = 0;
    /* At least three episodes, since one in which the host closes the monitor's descriptor early may have no hit. */
    while (count < 3 || seconds_now() < end) {
        struct episode plain = {.random = random_stream(count++)};

        random_next(&plain.random);
        struct episode cached = {plain.random, monitor_name, monitor_called(monitor_name)};
        in_child(run_episode, &plain);
        in_child(run_episode, &cached);
    }
    printf("host/%-24s%9" PRIu64 " outcomes of %zu episodes as with no cache, %" PRIu64 " hits\n", monitor_name,
           transcript->compared, count, transcript->hits);
    CHECK(transcript->hits > 0);
}

int main(int argc, char **argv)
{
    char *rest = NULL;
    const double seconds = argc > 2 ? strtod(argv[1], &rest) : 0;
    bool understood = rest && seconds > 0 && seconds < 1e9 && !*rest;

    for (int i = 2; i < argc; i++)
        understood &= monitor_called(argv[i]) != PINCACHE_MONITOR_AUTO;
    if (!understood) {
        fputs("usage: host SECONDS MONITOR..., where each is kernel, hooks or wide\n", stderr);
        return 2;
    }
    setenv("PINCACHE_LOG", "off", 0);
    harness_init();
    transcript = mmap(NULL, sizeof(*transcript), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(transcript != MAP_FAILED);
    /* The host counts on the numbers of its descriptors, so it inherits none from make. */
    for (int fd = 3; fd < 1024; fd++)
        close(fd);

    for (int i = 2; i < argc; i++)
        if (monitor_called(argv[i]) != PINCACHE_MONITOR_KERNEL || works_here("monitor", monitor_error()))
            compare_for(seconds / (argc - 2), argv[i]);
    return 0;
}
