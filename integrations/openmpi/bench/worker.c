/*
 * worker grdma|pincache WORK BUFFERS THREADS: an MPI job that is one side of a comparison, as bench/side.h describes
 * it. The first argument does not choose the cache; the job fails unless that cache is the one that is loaded.
 *
 *   register  register and deregister through the cache's own interface, with a transport that does nothing; one rank
 *   send      a message each way between two ranks
 *   put       a put and a flush
 *   fresh     as send, from a buffer that is mapped for the purpose and unmapped after it
 *
 * Each operation picks one of BUFFERS at random. All have been used before, so they are all cached.
 */
#include "integrations/openmpi/openmpi.h"

#include <dlfcn.h>
#include <mpi.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bench/side.h"

enum { LENGTH = 16 * 1024, MAX_THREADS = 2, PICKS = 1 << 16, GO_ON = 0, ENOUGH = 1 };

struct worker {
    pthread_t thread;
    MPI_Comm pair;
    size_t index, position;
    double rate; /* operations a nanosecond, in the last turn */
};

/* Returns whether the turn goes on. Rank 0's @go_on decides that, and reaches rank 1 as the tag of a message. */
typedef bool operation(const struct worker *worker, char *buffer, bool go_on);

static int rank, ranks;
static size_t threads;
static cpu_set_t allowed;
static operation *operate;
static size_t batch = 1; /* operations between two looks at the clock */
static char *picks[PICKS];
static mca_rcache_base_module_t *cache;
static MPI_Win window = MPI_WIN_NULL;
static _Atomic size_t pins;

static char *map(size_t length)
{
    char *const memory = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    REQUIRE(memory != MAP_FAILED);
    return memory;
}

static int pin(void *context, void *addr, size_t size, mca_rcache_base_registration_t *registration)
{
    (void)context, (void)addr, (void)size, (void)registration;
    atomic_fetch_add_explicit(&pins, 1, memory_order_relaxed);
    return OPAL_SUCCESS;
}

static int unpin(void *context, mca_rcache_base_registration_t *registration)
{
    (void)context, (void)registration;
    return OPAL_SUCCESS;
}

static bool do_register(const struct worker *worker, char *buffer, bool go_on)
{
    mca_rcache_base_registration_t *registration;

    (void)worker;
    REQUIRE(cache->rcache_register(cache, buffer, LENGTH, 0, MCA_RCACHE_ACCESS_ANY, &registration) == OPAL_SUCCESS);
    cache->rcache_deregister(cache, registration);
    return go_on;
}

/*
 * Call this before MPI_Wait(), so that no thread sleeps there. A thread that is woken in MPI_Wait() spins until its
 * waker runs again, which takes a whole time slice if the two share a CPU.
 */
static void poll_until_done(MPI_Request request)
{
    for (int done = 0; !done;)
        MPI_Request_get_status(request, &done, MPI_STATUS_IGNORE);
}

static void send_to_peer(const struct worker *worker, const char *buffer, int tag)
{
    MPI_Request request;

    MPI_Isend(buffer, LENGTH, MPI_BYTE, 1 - rank, tag, worker->pair, &request);
    poll_until_done(request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static bool do_send(const struct worker *worker, char *buffer, bool go_on)
{
    MPI_Request request;
    MPI_Status status;

    if (rank == 0)
        send_to_peer(worker, buffer, go_on ? GO_ON : ENOUGH);
    MPI_Irecv(buffer, LENGTH, MPI_BYTE, 1 - rank, MPI_ANY_TAG, worker->pair, &request);
    poll_until_done(request);
    MPI_Wait(&request, &status);
    if (rank == 1)
        send_to_peer(worker, buffer, status.MPI_TAG);
    return status.MPI_TAG == GO_ON;
}

static bool do_fresh(const struct worker *worker, char *buffer, bool go_on)
{
    buffer = map(LENGTH);
    go_on = do_send(worker, buffer, go_on);
    munmap(buffer, LENGTH);
    return go_on;
}

/* The target has nothing to do but wait, in the barrier that ends the turn. */
static bool do_put(const struct worker *worker, char *buffer, bool go_on)
{
    if (rank == 1)
        return false;
    MPI_Put(buffer, LENGTH, MPI_BYTE, 1, (MPI_Aint)worker->index * LENGTH, LENGTH, MPI_BYTE, window);
    MPI_Win_flush(1, window);
    return go_on;
}

/* Give each thread a CPU. If there are too few, the threads of one rank share, because they yield to each other. */
static void take_cpu(size_t thread)
{
    const size_t cpus = (size_t)CPU_COUNT(&allowed), wanted = (size_t)ranks * threads;
    const size_t index = ((size_t)rank * threads + thread) * (cpus < wanted ? cpus : wanted) / wanted;
    const cpu_set_t one = one_cpu(&allowed, index);

    REQUIRE(sched_setaffinity(0, sizeof(one), &one) == 0);
}

static void *work(void *argument)
{
    struct worker *const worker = argument;

    take_cpu(worker->index);
    const double start = now_ns();
    size_t done = 0;

    for (bool go_on = true; go_on;) {
        const bool time_left = now_ns() - start < TURN_TIME;

        for (const size_t end = done + batch; done < end; done++)
            go_on = operate(worker, picks[(worker->position + done) % PICKS], time_left);
    }
    worker->rate = (double)done / (now_ns() - start);
    worker->position += done;
    return NULL;
}

static double turn(struct worker *workers)
{
    double rate = 0;

    MPI_Barrier(MPI_COMM_WORLD);
    for (size_t i = 0; i < threads; i++)
        REQUIRE(pthread_create(&workers[i].thread, NULL, work, &workers[i]) == 0);
    for (size_t i = 0; i < threads; i++) {
        pthread_join(workers[i].thread, NULL);
        rate += workers[i].rate;
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return 1 / rate;
}

/* Rank 1 sleeps between polls. MPI's own waiting spins, and would take a CPU from the other job's turn. */
static bool await_turn(void)
{
    int wanted = rank == 0 && getchar() != EOF, done;
    MPI_Request request;

    MPI_Ibcast(&wanted, 1, MPI_INT, 0, MPI_COMM_WORLD, &request);
    while (MPI_Request_get_status(request, &done, MPI_STATUS_IGNORE), !done)
        usleep(2000);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    return wanted;
}

static void choose(const char *name)
{
    operate = !strcmp(name, "register") ? do_register
              : !strcmp(name, "send")   ? do_send
              : !strcmp(name, "put")    ? do_put
                                        : do_fresh;
    if (operate == do_register) {
        static char cache_name[] = "bench";
        mca_rcache_base_resources_t resources = {cache_name, NULL, sizeof(mca_rcache_base_registration_t), pin, unpin};

        batch = 128;
        cache = mca_rcache_base_module_create("grdma", NULL, &resources);
        REQUIRE(cache);
    } else if (operate == do_put) {
        const size_t length = (size_t)MAX_THREADS * LENGTH;

        MPI_Win_create(map(length), (MPI_Aint)length, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
        MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
    }
}

/* Gaps keep the buffers from being merged into fewer regions. */
static void populate(const struct worker *worker, size_t buffers)
{
    const size_t stride = LENGTH + 2 * (size_t)getpagesize();
    char *const memory = memset(map(buffers * stride), 1, buffers * stride);

    for (size_t i = 0; i < buffers; i++)
        (operate == do_fresh ? do_send : operate)(worker, memory + i * stride, true);
    for (size_t i = 0; i < PICKS; i++)
        picks[i] = memory + random_below(buffers) * stride;
}

static int number_in(const char *variable)
{
    const char *const text = getenv(variable);

    REQUIRE(text);
    return atoi(text);
}

int main(int argc, char **argv)
{
    struct worker workers[MAX_THREADS] = {0};
    int provided;

    REQUIRE(argc == 5);
    const size_t buffers = strtoul(argv[3], NULL, 10);
    threads = strtoul(argv[4], NULL, 10);
    REQUIRE(buffers > 0 && threads > 0 && threads <= MAX_THREADS);
    /* Bind before MPI_Init, as mpirun would, so that the threads that the libraries start stay on this rank's CPU. */
    rank = number_in("OMPI_COMM_WORLD_RANK");
    ranks = number_in("OMPI_COMM_WORLD_SIZE");
    REQUIRE(sched_getaffinity(0, sizeof(allowed), &allowed) == 0);
    take_cpu(0);
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    REQUIRE(provided == MPI_THREAD_MULTIPLE);
    REQUIRE(!dlopen("libpincache.so.0", RTLD_NOW | RTLD_NOLOAD) == !strcmp(argv[1], "grdma"));

    choose(argv[2]);
    for (size_t i = 0; i < threads; i++) {
        workers[i] = (struct worker){.index = i, .position = i * PICKS / MAX_THREADS};
        MPI_Comm_dup(MPI_COMM_WORLD, &workers[i].pair);
    }
    populate(&workers[0], buffers);
    MPI_Barrier(MPI_COMM_WORLD);
    while (await_turn()) {
        const double figure = turn(workers);

        /* The work "register" must be measured on hits. */
        REQUIRE(!cache || atomic_load_explicit(&pins, memory_order_relaxed) == buffers);
        if (rank == 0) {
            printf("%f\n", figure);
            fflush(stdout);
        }
    }
    if (window != MPI_WIN_NULL) {
        MPI_Win_unlock_all(window);
        MPI_Win_free(&window);
    }
    MPI_Finalize();
    return 0;
}
