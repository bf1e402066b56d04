/*
 * compare DIRECTORY [WORKLOAD...]: run the workloads on the peers in DIRECTORY and print a table. With none named it
 * runs all, and draws the plots in DIRECTORY.
 *
 * All peers are set up at once and then take short turns, so that the machine's drift falls on each alike.
 * Exit status: 0, or 1 if a peer failed. A target that was missed is marked in the table.
 */
#include <string.h>

#include "plot.h"
#include "side.h"
#include "workloads.h"

enum { OURS, UCX_LIMITS, UCX_UNBOUNDED, OPENMPI, MUTEX, PEERS };

static const struct {
    const char *title, *binary, *variant;
} peers[PEERS] = {
    [OURS] = {"pincache", "pincache", "-"},
    [UCX_LIMITS] = {"UCX, limits", "ucx", "limits"},
    [UCX_UNBOUNDED] = {"UCX, unbounded", "ucx", "unbounded"},
    [OPENMPI] = {"Open MPI", "openmpi", "-"},
    [MUTEX] = {"mutex", "mutex", "-"},
};

/* The median over the rounds, or 0 for a peer that did not run the workload. */
static double medians[WORKLOADS][PEERS];

struct worker {
    struct side side;
    bool present; /* false if the peer does not run this workload */
};

static void start(struct worker *worker, const char *directory, size_t peer, const struct workload *workload)
{
    char path[4096], hooks[4096];

    snprintf(path, sizeof(path), "%s/peer_%s", directory, peers[peer].binary);
    snprintf(hooks, sizeof(hooks), "%s/../libpincache-hooks.so", directory);
    setenv("LD_PRELOAD", peer == OURS && is_hooked(workload) ? hooks : "", 1);
    side_start(&worker->side, (const char *const[]){path, peers[peer].variant, workload->name, NULL});
}

static void print_ratio(const struct worker *peer, const struct worker *ours, double target)
{
    if (!peer->present || !ours->present) {
        printf(" |");
        return;
    }
    const double ratio = median_ratio(peer->side.figures, ours->side.figures);
    printf(ratio < 100 ? " %.2f×" : " %.0f×", ratio);
    if (target)
        printf(" (%g×%s)", target, ratio < target ? ", MISSED" : "");
    printf(" |");
}

/* Print the target of a workload that is not timed. It bounds our own figure, or for Zipf our distance from UCX's. */
static void print_bound(const struct workload *workload, double ours, double ucx)
{
    const double target = workload->target;

    if (target && workload->work == ZIPF)
        printf(" (within %g points%s)", target, ours < ucx - target ? ", MISSED" : "");
    else if (target && workload->tally == LATE_HITS)
        printf(" (at least %g%s)", target, ours < target ? ", MISSED" : "");
    else if (target)
        printf(" (at most %g%s)", target, ours > target ? ", MISSED" : "");
    printf(" | |");
}

static const char *title_of(const struct workload *workload)
{
    return workload->title ? workload->title : workload->name;
}

static void print_row(const struct workload *workload, const struct worker workers[PEERS])
{
    printf("| %s |", title_of(workload));
    for (size_t peer = 0; peer < PEERS; peer++) {
        const double figure = medians[workload - workloads][peer];

        if (workers[peer].present)
            printf(figure < 100 ? " %.1f" : " %.0f", figure);
        printf(" |");
    }
    if (workload->work == MEMORY || workload->tally) {
        print_bound(workload, workers[OURS].side.figures[0], workers[UCX_LIMITS].side.figures[0]);
    } else {
        print_ratio(&workers[UCX_LIMITS], &workers[OURS], workload->target);
        print_ratio(&workers[UCX_UNBOUNDED], &workers[OURS], workload->unbounded);
    }
    printf("\n");
    fflush(stdout);
}

/* Warm up and run the rounds on workers that have started, and stop them. Stores the median of each in @middle. */
static void race(struct worker *workers, size_t count, double *middle)
{
    for (size_t i = 0; i < count; i++)
        workers[i].present = side_try_turn(&workers[i].side, &(double){0});
    for (size_t round = 0; round < ROUNDS; round++)
        for (size_t i = 0; i < count; i++)
            REQUIRE(!workers[i].present || side_try_turn(&workers[i].side, &workers[i].side.figures[round]));
    for (size_t i = 0; i < count; i++) {
        struct side sorted = workers[i].side;

        side_stop(&workers[i].side);
        middle[i] = median(sorted.figures, ROUNDS);
    }
}

static void run_against_peers(const char *directory, const struct workload *workload, bool print)
{
    struct worker workers[PEERS] = {0};

    for (size_t peer = 0; peer < PEERS; peer++)
        start(&workers[peer], directory, peer, workload);
    race(workers, PEERS, medians[workload - workloads]);
    if (print)
        print_row(workload, workers);
}

static const struct workload *named(const char *name)
{
    for (size_t i = 0; i < WORKLOADS; i++)
        if (strcmp(workloads[i].name, name) == 0)
            return &workloads[i];
    fprintf(stderr, "compare: no workload is called %s; there are:", name);
    for (size_t i = 0; i < WORKLOADS; i++)
        fprintf(stderr, " %s", workloads[i].name);
    fprintf(stderr, "\n");
    exit(1);
}

static void run_against_baseline(const char *directory, const struct workload *workload)
{
    static bool headed;
    struct worker pair[2] = {0};
    double middle[2];

    if (!headed)
        printf("\n| Nanoseconds | pincache | baseline | Ratio (target) |\n| --- | --- | --- | --- |\n");
    headed = true;
    start(&pair[0], directory, OURS, workload);
    start(&pair[1], directory, OURS, named(workload->baseline));
    race(pair, 2, middle);
    if (!pair[0].present) {
        printf("| %s | | | |\n", title_of(workload));
        return;
    }

    const double ratio = median_ratio(pair[0].side.figures, pair[1].side.figures);
    printf("| %s | %.1f | %.1f | %.2f× (at most %g×%s) |\n", title_of(workload), middle[0], middle[1], ratio,
           workload->target, ratio > workload->target ? ", MISSED" : "");
    fflush(stdout);
}

/* @points are pairs of a workload's name and its label, and end with NULL. */
static void draw(struct plot plot, const char *const *points, const char *directory)
{
    _Static_assert((int)PEERS == (int)PLOT_LINES, "a line for each peer");
    for (; *points; points += 2, plot.points++) {
        plot.x_labels[plot.points] = points[1];
        for (size_t peer = 0; peer < PEERS; peer++) {
            plot.names[peer] = peers[peer].title;
            plot.values[peer][plot.points] = medians[named(points[0]) - workloads][peer];
        }
    }
    plot_write(&plot, directory);
}

static void draw_plots(const char *directory)
{
    static const char *const sizes[] = {"one", "1",   "10",   "10",   "100", "100", "1k", "1k",
                                        "10k", "10k", "100k", "100k", "1m",  "1M",  NULL};
    static const char *const percentiles[] = {"churn-50",   "50",       "churn-75", "75",       "churn-90",
                                              "90",         "churn-95", "95",       "churn-99", "99",
                                              "churn-99.9", "99.9",     NULL};

    draw((struct plot){.file = "hits.svg",
                       .title = "From the address of a cached buffer to its key, and release",
                       .x_title = "regions cached"},
         sizes, directory);
    draw((struct plot){.file = "churn.svg",
                       .title = "One hit, while another thread registers and invalidates",
                       .x_title = "percentile"},
         percentiles, directory);
    printf("\nThe plots are hits.svg and churn.svg in %s.\n", directory);
}

int main(int argc, char **argv)
{
    REQUIRE(argc >= 2);
    setenv("UCX_VFS_ENABLE", "n", 1);

    printf("| Nanoseconds, unless the row says |");
    for (size_t peer = 0; peer < PEERS; peer++)
        printf(" %s |", peers[peer].title);
    printf(" Against limits (target) | Against unbounded (target) |\n|");
    for (size_t column = 0; column < PEERS + 3; column++)
        printf(" --- |");
    printf("\n");

    for (int i = 2; i < argc; i++)
        if (!named(argv[i])->baseline)
            run_against_peers(argv[1], named(argv[i]), true);
    for (int i = 2; i < argc; i++)
        if (named(argv[i])->baseline)
            run_against_baseline(argv[1], named(argv[i]));
    if (argc == 2) {
        for (size_t i = 0; i < WORKLOADS; i++) {
            if (!workloads[i].baseline)
                run_against_peers(argv[1], &workloads[i], workloads[i].title);
            else if (workloads[i].title)
                run_against_baseline(argv[1], &workloads[i]);
        }
        draw_plots(argv[1]);
    }
    return 0;
}
