/*
 * compare BUILD-DIRECTORY: fi_mr_reg(), fi_mr_key(), fi_mr_desc() and fi_close() on stock libfabric and under
 * pincache-run, over the fake device. It prints a table, in which a target that was missed is marked.
 *
 * compare BUFFERS THREADS is one side of that comparison, as bench/side.h describes it.
 */
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bench/side.h"
#include "fabric/site.h"
#include "fake_verbs/fake_verbs.h"
#include "src/base/compiler.h"

enum { LENGTH = 16 * 1024, PICKS = 1 << 14, BATCH = 256, MAX_THREADS = 2 };
enum { STOCK, OURS, SIDES };

static const struct row {
    unsigned buffers, threads;
    double target;
} rows[] = {{1, 1, 1}, {1000, 1, 3}, {1, 2, 8}, {1000, 2, 8}};

static struct site site;
static char *picks[PICKS];
static _Thread_local size_t next_pick;

static void operate(const char *buffer)
{
    struct fid_mr *mr;

    REQUIRE(fi_mr_reg(site.domain, buffer, LENGTH, FI_SEND | FI_REMOTE_READ, 0, 0, 0, &mr, NULL) == 0);
    REQUIRE(fi_mr_key(mr) && fi_mr_desc(mr));
    REQUIRE(fi_close(&mr->fid) == 0);
}

static void run_batch(void)
{
    const size_t first = next_pick;

    for (size_t i = first; i < first + BATCH; i++)
        operate(picks[i % PICKS]);
    next_pick = first + BATCH;
}

struct worker {
    pthread_t thread;
    size_t position; /* in picks, where the last turn ended */
    double rate;     /* operations a nanosecond, in the last turn */
};

static void *work(void *argument)
{
    struct worker *const worker = argument;

    next_pick = worker->position;
    worker->rate = 1 / time_turn(run_batch, BATCH);
    worker->position = next_pick;
    return NULL;
}

/* Each thread gets a CPU of its own, if there are enough. */
static void start_worker(struct worker *worker, size_t index)
{
    cpu_set_t allowed;
    pthread_attr_t attributes;

    REQUIRE(sched_getaffinity(0, sizeof(allowed), &allowed) == 0);
    const cpu_set_t one = one_cpu(&allowed, index % (size_t)CPU_COUNT(&allowed));

    REQUIRE(pthread_attr_init(&attributes) == 0 && pthread_attr_setaffinity_np(&attributes, sizeof(one), &one) == 0);
    REQUIRE(pthread_create(&worker->thread, &attributes, work, worker) == 0);
    pthread_attr_destroy(&attributes);
}

/* Gaps keep the buffers from being merged into fewer regions. */
static void populate(size_t buffers)
{
    const size_t stride = LENGTH + 2 * (size_t)getpagesize();
    char *const memory = mmap(NULL, buffers * stride, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    REQUIRE(memory != MAP_FAILED);
    memset(memory, 1, buffers * stride);
    for (size_t i = 0; i < buffers; i++)
        operate(memory + i * stride);
    for (size_t i = 0; i < PICKS; i++)
        picks[i] = memory + random_below(buffers) * stride;
}

static int run_side(size_t buffers, size_t threads)
{
    struct worker workers[MAX_THREADS] = {{.position = 0}, {.position = PICKS / 2}};

    REQUIRE(buffers && threads && threads <= MAX_THREADS && site_open_fake(&site) == 0);
    populate(buffers);
    while (getchar() != EOF) {
        double rate = 0;

        for (size_t i = 0; i < threads; i++)
            start_worker(&workers[i], i);
        for (size_t i = 0; i < threads; i++) {
            pthread_join(workers[i].thread, NULL);
            rate += workers[i].rate;
        }
        /* Both sides must be measured on hits. */
        REQUIRE(fake_verbs_counts().registrations == buffers);
        printf("%f\n", 1 / rate);
        fflush(stdout);
    }
    return site_close(&site) != 0;
}

static void run_row(const struct row *row, const char *runner, const char *self)
{
    char buffers[16], threads[16];
    const char *const command[] = {runner, self, buffers, threads, NULL};
    struct side sides[SIDES];

    snprintf(buffers, sizeof(buffers), "%u", row->buffers);
    snprintf(threads, sizeof(threads), "%u", row->threads);
    for (size_t i = 0; i < SIDES; i++) {
        side_start(&sides[i], i == OURS ? command : command + 1);
        side_take_turn(&sides[i]); /* to warm up */
    }
    sides_compare(sides, SIDES);

    const double gain = median_ratio(sides[STOCK].figures, sides[OURS].figures);
    printf("| %u.%u | %u | %u | %.0f | %.0f | %.1f× | %g×%s |\n", FI_MAJOR(fi_version()), FI_MINOR(fi_version()),
           row->buffers, row->threads, median(sides[STOCK].figures, ROUNDS), median(sides[OURS].figures, ROUNDS), gain,
           row->target, gain < row->target ? ", MISSED" : "");
    fflush(stdout);
}

int main(int argc, char **argv)
{
    char runner[4096];

    if (argc == 3)
        return run_side(strtoul(argv[1], NULL, 10), strtoul(argv[2], NULL, 10));
    REQUIRE(argc == 2);
    snprintf(runner, sizeof(runner), "%s/pincache-run", argv[1]);
    setenv("FAKE_VERBS_FREE", "1", 1);
    setenv("FI_PROVIDER", "verbs", 1);
    for (size_t i = 0; i < ARRAY_SIZE(rows); i++)
        run_row(&rows[i], runner, argv[0]);
    return 0;
}
