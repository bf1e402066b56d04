/*
 * pincache-copy: copy a file through registered buffers, once without the cache and once with it.
 *
 * The threads allocate, lease and free their buffers as any program would. They never tell the cache of a free: the
 * default monitor finds out. All calls to the cache are in transport.c.
 */
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "files.h"
#include "problem.h"
#include "transport.h"

enum { EXIT_USAGE = 2, EXIT_NO_BACKEND = 3 };
enum { DEFAULT_THREADS = 2, CHUNKS_PER_BUFFER = 32 };

/* The pass without the cache is only there to be timed, so a large file is not copied twice in full. */
#define UNCACHED_SECONDS 10.0

static const char usage[] = "usage: pincache-copy [--backend auto|verbs|uring] [--threads N] SOURCE DEST\n";

struct options {
    enum backend backend;
    unsigned threads;
    const char *source, *dest;
};

/* One copy of the whole file. */
struct pass {
    struct transport *transport;
    const struct files *files;
    unsigned flags;
    _Atomic uint64_t next, copied; /* bytes */
    _Atomic bool stop;
    struct problem *problem;
    double seconds;
    uint64_t hits, pins;
};

struct worker {
    pthread_t thread;
    struct pass *pass;
    struct lane *lane;
};

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* Copy a few chunks through chunk.buffer. Returns whether the file has more. */
static bool copy_some(const struct worker *worker, struct chunk chunk)
{
    struct pass *const pass = worker->pass;
    const size_t most = pass->transport->chunk_size;

    for (unsigned i = 0; i < CHUNKS_PER_BUFFER; i++) {
        const uint64_t offset = atomic_fetch_add_explicit(&pass->next, most, memory_order_relaxed);

        if (offset >= pass->files->size || atomic_load_explicit(&pass->stop, memory_order_relaxed))
            return false;
        const uint64_t left = pass->files->size - offset;
        chunk.offset = offset;
        chunk.length = left < most ? left : most;
        if (!transport_copy(pass->transport, worker->lane, &chunk, pass->problem))
            return false;
        atomic_fetch_add_explicit(&pass->copied, chunk.length, memory_order_relaxed);
    }
    return true;
}

static void *work(void *argument)
{
    const struct worker *const worker = argument;
    struct pass *const pass = worker->pass;

    for (bool more = true; more && !problem_noted(pass->problem);) {
        char *const buffer = aligned_alloc((size_t)sysconf(_SC_PAGESIZE), pass->transport->buffer_size);
        const struct chunk chunk = {.files = pass->files, .buffer = buffer, .flags = pass->flags};

        more = buffer ? copy_some(worker, chunk) : problem_note(pass->problem, ENOMEM, "cannot allocate a buffer");
        free(buffer);
    }
    return NULL;
}

/* Wait for a worker, showing progress meanwhile. */
static void join_worker(const struct worker *worker, double start)
{
    struct pass *const pass = worker->pass;
    const bool cached = !(pass->flags & PINCACHE_UNCACHED);
    struct timespec until;

    do {
        const uint64_t copied = atomic_load_explicit(&pass->copied, memory_order_relaxed);

        if (isatty(STDERR_FILENO) && pass->files->size)
            fprintf(stderr, "\r\033[K%s the cache: %3.0f%% of %s", cached ? "with" : "without",
                    100.0 * (double)copied / (double)pass->files->size, size_text(pass->files->size).text);
        if (!cached && now() - start > UNCACHED_SECONDS)
            atomic_store_explicit(&pass->stop, true, memory_order_relaxed);
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_nsec += 100000000;
        until.tv_sec += until.tv_nsec / 1000000000;
        until.tv_nsec %= 1000000000;
    } while (pthread_timedjoin_np(worker->thread, NULL, &until) == ETIMEDOUT);
}

/* Copy the file once, on all threads, and fill in the pass's time and counts. */
static bool run(struct pass *pass)
{
    struct transport *const transport = pass->transport;
    const struct pincache_stats before = transport_stats(transport);
    struct worker workers[MAX_LANES];
    unsigned started = 0;

    if (!files_rewind(pass->files, pass->problem))
        return false;
    const double start = now();
    for (; started < transport->lane_count; started++) {
        workers[started] = (struct worker){.pass = pass, .lane = &transport->lanes[started]};
        const int error = pthread_create(&workers[started].thread, NULL, work, &workers[started]);

        if (error) {
            problem_note(pass->problem, error, "cannot start thread %u", started + 1);
            break;
        }
    }
    for (unsigned i = 0; i < started; i++)
        join_worker(&workers[i], start);
    pass->seconds = now() - start;
    if (isatty(STDERR_FILENO))
        fputs("\r\033[K", stderr);

    const struct pincache_stats after = transport_stats(transport);
    pass->hits = after.hits - before.hits;
    pass->pins = after.pins - before.pins;
    return !problem_noted(pass->problem);
}

static void print_pass(const char *title, const struct pass *pass)
{
    const uint64_t copied = atomic_load_explicit(&pass->copied, memory_order_relaxed);

    printf("%-18s %" PRIu64 " hits, %" PRIu64 " registrations, %.1f ms", title, pass->hits, pass->pins,
           pass->seconds * 1e3);
    if (copied < pass->files->size)
        printf(" (stopped after %s)", size_text(copied).text);
    printf("\n");
}

static int copy(const struct options *options, struct files *files, struct problem *problem)
{
    struct transport transport;
    struct pass without = {.transport = &transport, .files = files, .flags = PINCACHE_UNCACHED, .problem = problem};
    struct pass with = {.transport = &transport, .files = files, .problem = problem};

    if (!transport_open(&transport, options->backend, options->threads, problem))
        return EXIT_NO_BACKEND;
    const bool copied = files_create(files, problem) && run(&without) && run(&with) && files_commit(files, problem);
    if (copied) {
        printf("copied %s by %s, %u thread%s\n", size_text(files->size).text, transport.description, options->threads,
               options->threads == 1 ? "" : "s");
        print_pass("with the cache:", &with);
        print_pass("without the cache:", &without);
    }
    transport_close(&transport);
    return copied ? EXIT_SUCCESS : EXIT_FAILURE;
}

static bool parse_backend(const char *text, enum backend *backend, struct problem *problem)
{
    static const char *const names[] = {[BACKEND_AUTO] = "auto", [BACKEND_VERBS] = "verbs", [BACKEND_URING] = "uring"};

    for (*backend = BACKEND_AUTO; *backend <= BACKEND_URING; ++*backend)
        if (strcmp(text, names[*backend]) == 0)
            return true;
    return problem_note(problem, 0, "--backend must be auto, verbs or uring, not '%s'", text);
}

static bool parse_threads(const char *text, unsigned *threads, struct problem *problem)
{
    char *end;
    const long number = strtol(text, &end, 10);

    if (*end || number < 1 || number > MAX_LANES)
        return problem_note(problem, 0, "--threads must be a whole number from 1 to %d, not '%s'", MAX_LANES, text);
    *threads = (unsigned)number;
    return true;
}

static bool parse(int argc, char **argv, struct options *options, struct problem *problem)
{
    static const struct option known[] = {
        {"backend", required_argument, NULL, 'b'},
        {"threads", required_argument, NULL, 't'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };

    for (int option; !problem_noted(problem) && (option = getopt_long(argc, argv, ":h", known, NULL)) != -1;) {
        if (option == 'b') {
            parse_backend(optarg, &options->backend, problem);
        } else if (option == 't') {
            parse_threads(optarg, &options->threads, problem);
        } else if (option == 'h') {
            printf("%s\nCopy SOURCE to DEST through registered buffers, and time that with and without the cache.\n"
                   "  --backend  RDMA writes, io_uring fixed buffers, or the first that works (the default)\n"
                   "  --threads  1 to %d (default %d)\n",
                   usage, MAX_LANES, DEFAULT_THREADS);
            exit(EXIT_SUCCESS);
        } else if (option == ':') {
            problem_note(problem, 0, "%s needs a value", argv[optind - 1]);
        } else if (optopt) {
            problem_note(problem, 0, "unknown option -%c", optopt);
        } else {
            problem_note(problem, 0, "unknown option %s", argv[optind - 1]);
        }
    }
    if (problem_noted(problem) || argc - optind != 2)
        return problem_note(problem, 0, "expected a SOURCE and a DEST");
    options->source = argv[optind];
    options->dest = argv[optind + 1];
    return true;
}

int main(int argc, char **argv)
{
    struct options options = {.backend = BACKEND_AUTO, .threads = DEFAULT_THREADS};
    struct problem problem = {0};
    struct files files;
    int status = EXIT_USAGE;

    if (parse(argc, argv, &options, &problem)) {
        const bool opened = files_open(&files, options.source, options.dest, &problem);

        status = opened ? copy(&options, &files, &problem) : EXIT_FAILURE;
        files_close(&files);
    }
    if (status != EXIT_SUCCESS)
        fprintf(stderr, "pincache-copy: %s\n%s", problem.text, status == EXIT_USAGE ? usage : "");
    return status;
}
