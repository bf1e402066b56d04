/*
 * Usage: mpirun -n 2 job THREADS ROUNDS WAY...
 *
 * Rank 0 sends to rank 1, which checks every word. In each round a buffer carries two messages, and then both ranks
 * replace theirs in the given WAY (see ways.c; "all" is each in turn). The way "many" instead keeps ROUNDS buffers.
 * Rank 1 prints a line for each way. The status is 0 if the job ran to its end, even if messages were corrupt.
 * With TEST_NO_FINALIZE set, it exits without MPI_Finalize.
 */
#include <malloc.h>
#include <mpi.h>
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ways.h"

enum { MAX_THREADS = 8, WORDS = BUFFER_BYTES / sizeof(uint64_t) };

static int rank, rounds;

/* One thread's half of an exchange. It talks to the other rank's thread that has the same tag. */
struct stream {
    const struct way *way;
    int tag;
    uint64_t last_stamp;
    int messages, corrupt, same_address;
    const char *last_address;
    pthread_t thread;
};

/* Yield while waiting, as there may be more threads than CPUs. */
static void wait_for(MPI_Request *request)
{
    for (int done = 0; MPI_Test(request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && !done;)
        sched_yield();
    MPI_Wait(request, MPI_STATUS_IGNORE);
}

static void transfer(struct stream *stream, void *bytes)
{
    const uint64_t stamp = ++stream->last_stamp << 32;
    uint64_t *const words = bytes;
    MPI_Request request;
    size_t right = 0;

    for (size_t i = 0; i < WORDS; i++)
        words[i] = rank == 0 ? stamp + i : 0;
    if (rank == 0)
        MPI_Isend(words, BUFFER_BYTES, MPI_BYTE, 1, stream->tag, MPI_COMM_WORLD, &request);
    else
        MPI_Irecv(words, BUFFER_BYTES, MPI_BYTE, 0, stream->tag, MPI_COMM_WORLD, &request);
    wait_for(&request);
    while (right < WORDS && words[right] == stamp + right)
        right++;
    stream->messages++;
    stream->corrupt += right < WORDS;
}

static void use(struct stream *stream, char *bytes)
{
    MUST(bytes);
    stream->same_address += bytes == stream->last_address;
    stream->last_address = bytes;
    transfer(stream, bytes);
    transfer(stream, bytes);
}

static void *use_the_stack(void *stream)
{
    uint64_t words[WORDS];

    use(stream, (char *)words);
    return NULL;
}

static void *run_stream(void *argument)
{
    struct stream *const stream = argument;
    struct buffer buffer = {0};
    pthread_t thread;

    for (int round = 0; round < rounds; round++) {
        if (stream->way->make) {
            (round ? stream->way->replace : stream->way->make)(&buffer);
            use(stream, buffer.bytes);
        } else {
            MUST(pthread_create(&thread, NULL, use_the_stack, stream) == 0 && pthread_join(thread, NULL) == 0);
        }
    }
    return NULL;
}

static void run_way(const struct way *way, int threads)
{
    static struct stream streams[MAX_THREADS];
    struct stream total = {0};

    for (int i = 0; i < threads; i++) {
        streams[i] = (struct stream){.way = way, .tag = i, .last_stamp = streams[i].last_stamp + ((uint64_t)i << 24)};
        MUST(i == 0 || pthread_create(&streams[i].thread, NULL, run_stream, &streams[i]) == 0);
    }
    run_stream(&streams[0]);
    for (int i = 0; i < threads; i++) {
        MUST(i == 0 || pthread_join(streams[i].thread, NULL) == 0);
        total.messages += streams[i].messages;
        total.corrupt += streams[i].corrupt;
        total.same_address += streams[i].same_address;
    }
    if (rank == 1)
        printf("%s: %d of %d messages were corrupt (%d new buffers had the old address)\n", way->name, total.corrupt,
               total.messages, total.same_address);
    fflush(stdout);
}

static void allocate_another(struct buffer *buffer)
{
    buffer->bytes = malloc(BUFFER_BYTES);
    MUST(buffer->bytes);
}

static void run_named(const char *name, int threads)
{
    static const struct way many = {"many", allocate_another, allocate_another, false};
    bool known = strcmp(name, many.name) == 0;

    if (known)
        run_way(&many, threads);
    for (size_t i = 0; i < way_count; i++) {
        if (strcmp(name, "all") == 0 || strcmp(name, ways[i].name) == 0) {
            run_way(&ways[i], ways[i].alone ? 1 : threads);
            known = true;
        }
    }
    MUST(known);
}

/* Keep the transport making progress for a while, so that this rank does not exit while its peer awaits an ACK. */
static void let_the_transport_settle(void)
{
    int found;

    MPI_Barrier(MPI_COMM_WORLD);
    for (const double end = MPI_Wtime() + 0.2; MPI_Wtime() < end; sched_yield())
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv)
{
    int provided, size;

    MUST(argc > 3);
    const int threads = (int)strtol(argv[1], NULL, 10);
    rounds = (int)strtol(argv[2], NULL, 10);
    MUST(threads >= 1 && threads <= MAX_THREADS && rounds >= 1);
    /* Otherwise glibc raises the threshold at the first free, and keeps the pages. */
    mallopt(M_MMAP_THRESHOLD, BUFFER_BYTES / 2);

    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MUST(provided == MPI_THREAD_MULTIPLE && size == 2);
    for (int i = 3; i < argc; i++)
        run_named(argv[i], threads);
    let_the_transport_settle();
    if (!getenv("TEST_NO_FINALIZE"))
        MPI_Finalize();
    return 0;
}
