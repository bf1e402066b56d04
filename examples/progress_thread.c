/*
 * A small runtime with one progress thread, and no thread of the cache's own to unpin.
 *
 * Workers map a buffer, post RDMA writes from it with the lease as wr_id, wait, and unmap it without telling the cache.
 * The progress thread polls the completions, releases their leases and unpins what has died. When there is nothing to
 * do it sleeps on the completion channel and the cache's descriptor.
 *
 * Exit status: 0, 1 on a failure, or 3 if there is no RDMA device.
 */
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include <pincache/verbs.h>

#include "../tools/copy/loopback.h"

enum {
    WORKERS = 3,
    MESSAGES = 20,      /* of each worker */
    COPIES = 4,         /* of each message, as if for so many peers */
    LENGTH = 64 * 1024, /* of a message */
    BUDGET = 8,         /* unpins between two looks at the completions */
};

struct worker {
    pthread_t thread;
    struct runtime *runtime;
    struct ibv_qp *qp; /* connected to itself */
    sem_t completed;
    char inbox[COPIES][LENGTH]; /* what the peers would own */
};

struct runtime {
    struct device device;
    struct pincache *cache;
    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    int stop_fd;
    _Atomic unsigned posted;
    unsigned unpinned, sleeps; /* the progress thread's */
    struct worker workers[WORKERS];
};

/* @error is 0 or a positive errno. */
static void must(int error, const char *what)
{
    if (!error)
        return;
    fprintf(stderr, "progress_thread: cannot %s: %s\n", what, strerror(error));
    exit(1);
}

/* For calls that return NULL and set errno. */
static void *made(void *object, const char *what)
{
    must(object ? 0 : errno ? errno : EIO, what);
    return object;
}

static const struct ibv_mr *mr_of(const struct pincache_lease *lease)
{
    return pincache_verbs_mr(pincache_lease_region(lease));
}

static void post_write(const struct worker *worker, const char *from, struct keyed to)
{
    struct pincache_lease *lease;

    must(-pincache_acquire(worker->runtime->cache, from, LENGTH, 0, &lease), "register a message");
    struct ibv_sge source = {(uintptr_t)from, LENGTH, mr_of(lease)->lkey};
    struct ibv_send_wr *refused, request = {.wr_id = (uintptr_t)lease,
                                            .sg_list = &source,
                                            .num_sge = 1,
                                            .opcode = IBV_WR_RDMA_WRITE,
                                            .wr.rdma = {(uintptr_t)to.addr, to.key}};

    /* Pairs with complete_writes(). The device orders this hand-over too, but C and ThreadSanitizer do not know. */
    atomic_fetch_add_explicit(&worker->runtime->posted, 1, memory_order_release);
    must(ibv_post_send(worker->qp, &request, &refused), "post a write");
}

static void send_message(struct worker *worker, uint32_t rkey, int contents)
{
    char *const message = mmap(NULL, LENGTH, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    must(message == MAP_FAILED ? errno : 0, "map a message");
    memset(message, contents, LENGTH);
    for (int i = 0; i < COPIES; i++)
        post_write(worker, message, (struct keyed){worker->inbox[i], rkey});
    for (int left = COPIES; left;)
        left -= sem_wait(&worker->completed) == 0;
    /* The address is often that of an earlier message, whose key would deliver that one's bytes. */
    for (int i = 0; i < COPIES; i++)
        must(memcmp(worker->inbox[i], message, LENGTH) ? EBADMSG : 0, "deliver the right bytes");
    munmap(message, LENGTH);
}

static void *work(void *argument)
{
    struct worker *const worker = argument;
    const int first = 1 + (int)(worker - worker->runtime->workers) * MESSAGES;
    struct pincache_lease *inbox;

    must(-pincache_acquire(worker->runtime->cache, worker->inbox, sizeof(worker->inbox), PINCACHE_REMOTE_WRITE, &inbox),
         "register an inbox");
    for (int i = 0; i < MESSAGES; i++)
        send_message(worker, mr_of(inbox)->rkey, first + i);
    pincache_release(inbox);
    return NULL;
}

/* Returns whether there was any completion. */
static bool complete_writes(struct runtime *runtime)
{
    struct ibv_wc completions[COPIES];
    const int count = ibv_poll_cq(runtime->cq, COPIES, completions);

    must(count < 0 ? EIO : 0, "poll the completion queue");
    /* Pairs with post_write(): a worker's last look at its region comes before the release. */
    (void)atomic_load_explicit(&runtime->posted, memory_order_acquire);
    for (int i = 0; i < count; i++) {
        /* A write that failed has its wr_id too, and its lease must end like any other. */
        pincache_release((struct pincache_lease *)(uintptr_t)completions[i].wr_id);
        must(completions[i].status == IBV_WC_SUCCESS ? 0 : EIO, "complete a write");
        for (int w = 0; w < WORKERS; w++)
            if (runtime->workers[w].qp->qp_num == completions[i].qp_num)
                sem_post(&runtime->workers[w].completed);
    }
    return count > 0;
}

/* Returns whether anything was done. */
static bool make_progress(struct runtime *runtime)
{
    const bool completed = complete_writes(runtime);
    const int unpinned = pincache_progress(runtime->cache, BUDGET);

    must(unpinned < 0 ? -unpinned : 0, "make progress");
    runtime->unpinned += (unsigned)unpinned;
    return completed || unpinned;
}

/* Returns false when it is time to stop. */
static bool sleep_until_needed(struct runtime *runtime)
{
    enum { CHANNEL, CACHE, STOP, DESCRIPTORS };
    struct pollfd wanted[DESCRIPTORS] = {
        [CHANNEL] = {.fd = runtime->channel->fd, .events = POLLIN},
        [CACHE] = {.fd = pincache_fd(runtime->cache), .events = POLLIN},
        [STOP] = {.fd = runtime->stop_fd, .events = POLLIN},
    };
    struct ibv_cq *cq;
    void *context;

    /* The channel tells only of completions after this, so look once more. The cache's descriptor needs no arming. */
    must(ibv_req_notify_cq(runtime->cq, 0), "arm the completion queue");
    if (complete_writes(runtime))
        return true;
    runtime->sleeps++;
    must(poll(wanted, DESCRIPTORS, -1) < 0 && errno != EINTR ? errno : 0, "sleep");
    if (wanted[CHANNEL].revents && ibv_get_cq_event(runtime->channel, &cq, &context) == 0)
        ibv_ack_cq_events(cq, 1);
    return wanted[CACHE].revents || !wanted[STOP].revents;
}

static void *progress_thread(void *argument)
{
    struct runtime *const runtime = argument;

    while (make_progress(runtime) || sleep_until_needed(runtime))
        continue;
    return NULL;
}

static void open_worker(struct worker *worker, struct runtime *runtime)
{
    struct ibv_qp_init_attr wanted = {.send_cq = runtime->cq,
                                      .recv_cq = runtime->cq,
                                      .cap = {.max_send_wr = COPIES, .max_send_sge = 1},
                                      .qp_type = IBV_QPT_RC,
                                      .sq_sig_all = 1};

    worker->runtime = runtime;
    sem_init(&worker->completed, 0, 0);
    worker->qp = made(ibv_create_qp(runtime->device.pd, &wanted), "create a queue pair");
    must(device_connect(&runtime->device, worker->qp, worker->qp->qp_num, IBV_ACCESS_REMOTE_WRITE),
         "connect a queue pair");
}

static void open_runtime(struct runtime *runtime)
{
    const struct pincache_config config = {.struct_size = sizeof(config), .reclaim = PINCACHE_RECLAIM_MANUAL};

    must(-pincache_verbs_open(runtime->device.pd, 0, &config, &runtime->cache), "open the cache");
    runtime->channel = made(ibv_create_comp_channel(runtime->device.context), "create a completion channel");
    runtime->cq = made(ibv_create_cq(runtime->device.context, WORKERS * COPIES, NULL, runtime->channel, 0),
                       "create a completion queue");
    runtime->stop_fd = eventfd(0, EFD_CLOEXEC);
    must(runtime->stop_fd < 0 ? errno : 0, "create an eventfd");
    for (int i = 0; i < WORKERS; i++)
        open_worker(&runtime->workers[i], runtime);
}

/* No write is in flight and the progress thread has ended, so no lease is out. The cache goes before its domain. */
static void close_runtime(struct runtime *runtime)
{
    for (int i = 0; i < WORKERS; i++) {
        ibv_destroy_qp(runtime->workers[i].qp);
        sem_destroy(&runtime->workers[i].completed);
    }
    ibv_destroy_cq(runtime->cq);
    ibv_destroy_comp_channel(runtime->channel);
    close(runtime->stop_fd);
    must(-pincache_close(runtime->cache), "close the cache");
    device_close(&runtime->device);
}

int main(void)
{
    static struct runtime runtime;
    struct pincache_stats stats = {.struct_size = sizeof(stats)};
    pthread_t progress;
    const int error = device_open(&runtime.device);

    if (error == ENODEV) {
        fprintf(stderr, "progress_thread: there is no RDMA device; scripts/softroce-run provides one\n");
        return 3;
    }
    must(error, "open the RDMA device");
    open_runtime(&runtime);

    must(pthread_create(&progress, NULL, progress_thread, &runtime), "start a thread");
    for (int i = 0; i < WORKERS; i++)
        must(pthread_create(&runtime.workers[i].thread, NULL, work, &runtime.workers[i]), "start a thread");
    for (int i = 0; i < WORKERS; i++)
        pthread_join(runtime.workers[i].thread, NULL);
    eventfd_write(runtime.stop_fd, 1);
    pthread_join(progress, NULL);

    must(-pincache_get_stats(runtime.cache, &stats), "read the statistics");
    printf("%u writes checked: %llu hits, %llu registrations; the progress thread unpinned %u and slept %u times\n",
           atomic_load_explicit(&runtime.posted, memory_order_relaxed), (unsigned long long)stats.hits,
           (unsigned long long)stats.pins, runtime.unpinned, runtime.sleeps);
    close_runtime(&runtime);
    return 0;
}
