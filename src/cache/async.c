#include "cache/async.h"

#include <stdlib.h>

#include "base/callback.h"
#include "base/os.h"
#include "base/sanitizer.h"
#include "base/wait.h"
#include "cache/cache.h"
#include "cache/check.h"
#include "cache/miss.h"

struct job {
    struct link link;
    struct request request;
    async_done *done;
    void *context;
    bool begun;
    struct miss miss;
    struct pincache_lease *lease;
};

/* The `done` calls that this thread is inside. They have a list of their own as, unlike callbacks, they may wait. */
static THREAD_LOCAL const struct callback *delivering;

static struct job *first_job(const struct queue *queue)
{
    struct job *const job = CONTAINER_OF(queue->first, struct job, link);

    /* Pairs with push(). */
    tsan_acquire(job);
    return job;
}

static void push(struct inbox *inbox, struct job *job)
{
    tsan_release(job);
    inbox_push(inbox, &job->link);
}

static bool is_stopping(const struct async *async)
{
    /* Pairs with async_stop(), which wakes our thread after its store. */
    return atomic_load_explicit(&async->stopping, memory_order_seq_cst);
}

static bool served_by_progress(const struct pincache *cache)
{
    return cache->settings.backend.flags & PINCACHE_BACKEND_OWN_THREADS;
}

/* Take @job as far as it can go now. Returns whether it has finished. */
static bool advance(struct pincache *cache, struct job *job)
{
    if (!job->begun && miss_begin(&job->miss, cache, &job->request, &job->lease) != -EINPROGRESS)
        return true;
    job->begun = true;
    miss_run(&job->miss, &job->lease);
    return !miss_is_waiting(&job->miss);
}

/* Run the misses that have been submitted, in order, up to the first that must wait. Returns how many finished. */
static size_t serve(struct pincache *cache)
{
    struct async *const async = &cache->async;
    size_t finished = 0;

    queue_append(&async->queue, inbox_take(&async->submitted));
    for (; async->queue.length && !is_stopping(async); finished++) {
        struct job *const job = first_job(&async->queue);

        if (!advance(cache, job))
            break;
        queue_pop(&async->queue);
        push(&async->finished, job);
        if (!served_by_progress(cache))
            waker_signal(&cache->reclaim.waker);
    }
    return finished;
}

static void *run(void *argument)
{
    struct pincache *const cache = argument;
    struct async *const async = &cache->async;

    for (struct wait wait = wait_for(FOREVER); !is_stopping(async);) {
        if (serve(cache))
            wait = wait_for(FOREVER);
        /* Clearing a hazard pointer wakes nobody, so a request that lacks room has to poll. */
        if (async->queue.length)
            wait_pause(&wait);
        else
            os_await(&async->futex, FOREVER);
    }
    return NULL;
}

static int start_thread(struct pincache *cache)
{
    struct async *const async = &cache->async;
    int error = 0;

    if (likely(atomic_load_explicit(&async->has_thread, memory_order_relaxed)))
        return 0;
    pthread_mutex_lock(&cache->reclaim.lock);
    if (!atomic_load_explicit(&async->has_thread, memory_order_relaxed))
        error = os_spawn(&async->thread, "pincache-pin", run, cache);
    atomic_store_explicit(&async->has_thread, !error, memory_order_relaxed);
    pthread_mutex_unlock(&cache->reclaim.lock);
    return error;
}

int async_submit(struct pincache *cache, const struct request *request, async_done *done, void *context)
{
    struct async *const async = &cache->async;
    int error = is_stopping(async) ? -ESHUTDOWN : miss_check_length(cache, request);

    if (!error && !served_by_progress(cache))
        error = start_thread(cache);
    if (error)
        return error;
    struct job *const job = malloc(sizeof(*job));
    if (!job)
        return -ENOMEM;

    *job = (struct job){.request = *request, .done = done, .context = context};
    atomic_fetch_add_explicit(&async->outstanding, 1, memory_order_relaxed);
    push(&async->submitted, job);
    if (served_by_progress(cache))
        waker_signal(&cache->reclaim.waker);
    else
        os_notify(&async->futex, 1);
    return -EINPROGRESS;
}

/* Call `done` for each job of @queue: with the job's result, or with the error @override if that is not 0. */
static void deliver(struct pincache *cache, struct queue queue, int override)
{
    const struct callback frame = {cache, delivering};
    const size_t count = queue.length;

    delivering = &frame;
    while (queue.length) {
        struct job *const job = first_job(&queue);
        const int error = override ? override : job->miss.error;
        struct pincache_lease *const lease = error ? NULL : job->lease;

        queue_pop(&queue);
        job->done(job->context, error, lease && cache->settings.environment.check ? check_grant(lease) : lease);
        free(job);
    }
    delivering = frame.outer;
    /* Pairs with async_is_busy(). */
    atomic_fetch_sub_explicit(&cache->async.outstanding, count, memory_order_release);
}

bool async_needs_progress(const struct pincache *cache)
{
    const struct async *const async = &cache->async;

    return !inbox_is_empty(&async->finished) || (served_by_progress(cache) && !inbox_is_empty(&async->submitted));
}

void async_progress(struct pincache *cache)
{
    struct async *const async = &cache->async;

    /* Pairs with the store below, through which one server hands the queue to the next. */
    if (served_by_progress(cache) && !atomic_exchange_explicit(&async->serving, true, memory_order_acquire)) {
        const bool moved = serve(cache) != 0, blocked = async->queue.length != 0;

        reclaim_keep_polling(&cache->reclaim, blocked, moved);
        atomic_store_explicit(&async->serving, false, memory_order_release);
        /* Another call may have found us serving, and consumed the signal for a request that we did not see. */
        if (!inbox_is_empty(&async->submitted))
            waker_signal(&cache->reclaim.waker);
    }
    if (!inbox_is_empty(&async->finished))
        deliver(cache, inbox_take(&async->finished), 0);
}

bool async_is_delivering(const struct pincache *cache)
{
    return callback_list_has(delivering, cache);
}

void async_stop(struct pincache *cache)
{
    struct async *const async = &cache->async;

    /* Pairs with is_stopping(). */
    atomic_store_explicit(&async->stopping, true, memory_order_seq_cst);
    if (atomic_load_explicit(&async->has_thread, memory_order_relaxed)) {
        os_notify(&async->futex, 1);
        os_join(async->thread);
    }
    struct queue left = inbox_take(&async->finished);
    queue_append(&left, async->queue);
    queue_append(&left, inbox_take(&async->submitted));
    async->queue = (struct queue){0};
    deliver(cache, left, -ECANCELED);
}
