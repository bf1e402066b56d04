/*
 * compare PINCACHE-MPIRUN WORKER [WORK...]: run WORKER under mpirun and under PINCACHE-MPIRUN, and print a table.
 *
 * Exit status: 0, or 1 if a job failed. A target that was missed is marked in the table.
 */
#include <string.h>

#include "bench/side.h"
#include "src/base/compiler.h"

#define COMMON "--oversubscribe --bind-to none --mca mpi_yield_when_idle 1 --mca pml ob1 "
#define OFI "-n 2 --mca btl self,ofi --mca btl_ofi_mode 2 --mca btl_ofi_provider_include shm --mca osc rdma"

enum { GRDMA, OURS, JOBS };

static const struct work {
    const char *name, *options;
    double targets[3]; /* for each count of buffers; 1 is "no slower, beyond the noise" */
} works[] = {
    {"register", "-n 1 --mca btl self", {1.5, 20, 20}},
    {"put", OFI, {1, 1, 1}},
    {"send", OFI, {1, 1, 1}},
    {"fresh", OFI, {1, 1, 1}},
};
static const unsigned counts[] = {1, 1000, 10000};

/* The interquartile range of the rounds' ratios stands for the noise. median() has sorted them. */
static void print_figures(struct side jobs[JOBS], double target)
{
    double ratios[ROUNDS];

    for (size_t i = 0; i < ROUNDS; i++)
        ratios[i] = jobs[GRDMA].figures[i] / jobs[OURS].figures[i];
    const double ratio = median(ratios, ROUNDS), low = ratios[ROUNDS / 4], high = ratios[ROUNDS - 1 - ROUNDS / 4];
    const int digits = ratio < 10 ? 2 : 0;

    printf(" %.0f | %.0f | %.*f× | %.*f–%.*f | %g×%s |\n", median(jobs[GRDMA].figures, ROUNDS),
           median(jobs[OURS].figures, ROUNDS), digits, ratio, digits, low, digits, high, target,
           (target > 1 ? ratio : high) < target ? ", MISSED" : "");
    fflush(stdout);
}

static void run(const struct work *work, size_t count, unsigned threads, const char *launcher, const char *worker)
{
    struct side jobs[JOBS];
    char script[512];

    for (size_t i = 0; i < JOBS; i++) {
        snprintf(script, sizeof(script), "exec \"$0\" " COMMON "%s \"$1\" %s %s %u %u", work->options,
                 i == OURS ? "pincache" : "grdma", work->name, counts[count], threads);
        /* The shell splits the options; the two paths reach it as $0 and $1. */
        side_start(&jobs[i], (const char *[]){"/bin/sh", "-c", script, i == OURS ? launcher : "mpirun", worker, NULL});
        side_take_turn(&jobs[i]); /* to warm up */
    }
    sides_compare(jobs, JOBS);
    printf("| %s | %u | %u |", work->name, counts[count], threads);
    print_figures(jobs, work->targets[count]);
}

static const struct work *named(const char *name)
{
    for (size_t i = 0; i < ARRAY_SIZE(works); i++)
        if (strcmp(works[i].name, name) == 0)
            return &works[i];
    fprintf(stderr, "compare: no work is called %s; there are register, put, send and fresh\n", name);
    exit(1);
}

int main(int argc, char **argv)
{
    REQUIRE(argc >= 3);
    setenv("OMPI_ALLOW_RUN_AS_ROOT", "1", 1);
    setenv("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1", 1);

    printf("| Work | Buffers | Threads | grdma, ns | pincache, ns | Gain | Middle half | Target |\n"
           "| --- | --- | --- | --- | --- | --- | --- | --- |\n");
    for (size_t i = 0; i < (argc > 3 ? (size_t)argc - 3 : ARRAY_SIZE(works)); i++) {
        const struct work *const work = argc > 3 ? named(argv[3 + i]) : &works[i];

        for (size_t count = 0; count < ARRAY_SIZE(counts); count++)
            for (unsigned threads = 1; threads <= 2; threads++)
                run(work, count, threads, argv[1], argv[2]);
    }
    return 0;
}
