/*
 * threads send|put|get|crowd...: an MPI_THREAD_MULTIPLE job for two ranks, which knows nothing of pincache.
 *
 * Each thread allocates large buffers, moves each one twice with different contents, checks every byte and frees it.
 * The second move can hit. The next buffer tends to get the same address and new pages, so a stale key moves old bytes.
 *
 * "crowd" is for an 8 MiB limit on locked memory; see crowd().
 *
 * TEST_THREADS, TEST_ROUNDS and TEST_KIB set the threads of a rank, the buffers of a thread and their greatest size.
 * Exit status: 0, 1 for a wrong byte, or 2 for anything else.
 */
#include <malloc.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <mpi.h>

enum { MAX_THREADS = 16, KIB = 1024, WRONG_BYTE = 1, TROUBLE = 2 };

struct worker {
    pthread_t thread;
    int index;
    MPI_Comm pair; /* with the other rank's thread of the same index */
    MPI_Win window;
    uint8_t *exposed;
};

typedef void move(const struct worker *worker, uint8_t *buffer, int length, unsigned step);

static int rank, peer, rounds, greatest;
static move *chosen;

static void require(bool condition, const char *what)
{
    if (condition)
        return;
    fprintf(stderr, "threads: needs %s\n", what);
    exit(TROUBLE);
}

static int setting(const char *name, int otherwise)
{
    const char *const value = getenv(name);

    return value ? atoi(value) : otherwise;
}

/* Differs between threads, ranks and steps, and between the pages of a buffer. */
static uint8_t expected(const struct worker *worker, int author, unsigned step, int offset)
{
    return (uint8_t)(offset + offset / 4093 + 2 * (step + 29 * (unsigned)worker->index) + (unsigned)author);
}

static void fill(const struct worker *worker, uint8_t *buffer, int length, unsigned step)
{
    for (int i = 0; i < length; i++)
        buffer[i] = expected(worker, rank, step, i);
}

static void check(const struct worker *worker, const uint8_t *buffer, int length, unsigned step)
{
    for (int i = 0; i < length; i++) {
        if (buffer[i] != expected(worker, peer, step, i)) {
            fprintf(stderr, "threads: wrong byte at %d of %d: rank %d, thread %d, step %u\n", i, length, rank,
                    worker->index, step);
            MPI_Abort(MPI_COMM_WORLD, WRONG_BYTE);
        }
    }
}

/* The same buffer is sent from and received into, which need different rights. */
static void move_by_send(const struct worker *worker, uint8_t *buffer, int length, unsigned step)
{
    for (int sender = 0; sender < 2; sender++) {
        fill(worker, buffer, length, step);
        if (rank == sender) {
            MPI_Send(buffer, length, MPI_BYTE, peer, 0, worker->pair);
        } else {
            MPI_Recv(buffer, length, MPI_BYTE, peer, 0, worker->pair, MPI_STATUS_IGNORE);
            check(worker, buffer, length, step);
        }
    }
}

/* What either rank has done to a window before this, both see after it. */
static void meet(const struct worker *worker)
{
    MPI_Win_flush(peer, worker->window);
    MPI_Win_sync(worker->window);
    MPI_Barrier(worker->pair);
    MPI_Win_sync(worker->window);
}

static void move_by_put(const struct worker *worker, uint8_t *buffer, int length, unsigned step)
{
    fill(worker, buffer, length, step);
    MPI_Put(buffer, length, MPI_BYTE, peer, 0, length, MPI_BYTE, worker->window);
    meet(worker);
    check(worker, worker->exposed, length, step);
    meet(worker);
}

static void move_by_get(const struct worker *worker, uint8_t *buffer, int length, unsigned step)
{
    fill(worker, buffer, length, step);
    fill(worker, worker->exposed, length, step);
    meet(worker);
    MPI_Get(buffer, length, MPI_BYTE, peer, 0, length, MPI_BYTE, worker->window);
    meet(worker);
    check(worker, buffer, length, step);
}

static void *work(void *argument)
{
    const struct worker *const worker = argument;
    unsigned step = 0;

    for (int round = 0; round < rounds; round++) {
        /* Lengths shrink and then start again, so that both a narrower and a wider buffer follow an old one. */
        const int length = greatest - round % 4 * (greatest / 8 + 1);
        uint8_t *const buffer = malloc((size_t)length);

        require(buffer, "more memory");
        chosen(worker, buffer, length, step++);
        chosen(worker, buffer, length, step++);
        free(buffer);
    }
    return NULL;
}

static void open_window(struct worker *worker, uint8_t *memory, int length)
{
    require(memory, "more memory");
    worker->exposed = memory;
    MPI_Win_create(memory, length, 1, MPI_INFO_NULL, worker->pair, &worker->window);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, worker->window);
}

static void close_window(struct worker *worker)
{
    MPI_Win_unlock_all(worker->window);
    MPI_Win_free(&worker->window);
}

/*
 * Windows of 2 MiB move along one array, three at a time. They fit in 8 MiB only if the cache evicts the old ones and
 * pins no more than it is asked to. The last three stay cached, so whatever runs next must evict too.
 */
static void crowd(void)
{
    enum { LENGTH = 2 * KIB * KIB, WINDOWS = 6, OPEN = 3 };
    static uint8_t array[WINDOWS][LENGTH];
    struct worker workers[WINDOWS];
    uint8_t bytes[KIB];

    for (int i = 0; i < WINDOWS + OPEN; i++) {
        if (i >= OPEN)
            close_window(&workers[i - OPEN]);
        if (i < WINDOWS) {
            workers[i] = (struct worker){.index = i, .pair = MPI_COMM_WORLD};
            open_window(&workers[i], array[i], LENGTH);
            move_by_put(&workers[i], bytes, sizeof(bytes), 1);
        }
    }
}

static void run(const char *name, int threads)
{
    struct worker workers[MAX_THREADS];

    chosen = !strcmp(name, "send")  ? move_by_send
             : !strcmp(name, "put") ? move_by_put
             : !strcmp(name, "get") ? move_by_get
                                    : NULL;
    require(chosen, "send, put, get or crowd");
    for (int i = 0; i < threads; i++) {
        workers[i] = (struct worker){.index = i};
        MPI_Comm_dup(MPI_COMM_WORLD, &workers[i].pair);
        if (chosen != move_by_send)
            open_window(&workers[i], calloc(1, (size_t)greatest), greatest);
    }
    for (int i = 0; i < threads; i++)
        require(pthread_create(&workers[i].thread, NULL, work, &workers[i]) == 0, "more threads");
    for (int i = 0; i < threads; i++)
        pthread_join(workers[i].thread, NULL);
    for (int i = 0; i < threads; i++) {
        if (workers[i].exposed)
            close_window(&workers[i]);
        free(workers[i].exposed);
        MPI_Comm_free(&workers[i].pair);
    }
}

int main(int argc, char **argv)
{
    const int threads = setting("TEST_THREADS", 3);
    int provided, ranks;

    rounds = setting("TEST_ROUNDS", 12);
    greatest = setting("TEST_KIB", 1024) * KIB;
    require(argc > 1 && threads > 0 && threads <= MAX_THREADS && rounds > 0 && greatest > 0, "other arguments");
    /* Without this, glibc would soon keep freed blocks for itself, and their pages would never change. */
    mallopt(M_MMAP_THRESHOLD, 64 * KIB);

    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    require(provided == MPI_THREAD_MULTIPLE && ranks == 2, "MPI_THREAD_MULTIPLE and two ranks");
    peer = 1 - rank;
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "crowd") == 0)
            crowd();
        else
            run(argv[i], threads);
        if (rank == 0)
            printf("%s: every byte was right\n", argv[i]);
    }
    MPI_Finalize();
    return 0;
}
