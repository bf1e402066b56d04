#include "cache/thread.h"

#include <limits.h>

#include "base/clock.h"
#include "base/os.h"
#include "cache/cache.h"
#include "limit/expire.h"

/* The thread rests after a pass, so that a burst of deaths shares one barrier. */
#define REST MILLISECOND

static void reclaim_and_rest(struct pincache *cache, int64_t next_sweep)
{
    struct reclaim *const reclaim = &cache->reclaim;

    reclaim_pass(cache, UINT_MAX);
    /* An asynchronous request waits for room, and only the program's pincache_progress() can try it again. */
    if (atomic_load_explicit(&reclaim->polling, memory_order_relaxed))
        waker_signal(&reclaim->waker);
    /* While misses are making passes of their own, this thread would only contend with them for the tree's root. */
    do
        clock_sleep(REST);
    while (atomic_exchange_explicit(&reclaim->helped, false, memory_order_relaxed) && !reclaim_is_stopping(reclaim) &&
           clock_now() < next_sweep);
}

static void *run(void *argument)
{
    struct pincache *const cache = argument;
    struct reclaim *const reclaim = &cache->reclaim;

    for (int64_t next_sweep = expire_next_sweep(cache); !reclaim_is_stopping(reclaim);) {
        const bool work = waker_sleep(&reclaim->waker, next_sweep);

        if (clock_now() >= next_sweep) {
            expire_sweep(cache);
            next_sweep = expire_next_sweep(cache);
        }
        if (work && reclaim->waker.thread_reclaims)
            reclaim_and_rest(cache, next_sweep);
        else if (work && reclaim_has_work(reclaim))
            waker_signal(&reclaim->waker);
    }
    return NULL;
}

int thread_start(struct pincache *cache)
{
    const int error = cache->has_thread ? 0 : os_spawn(&cache->thread, "pincache-unpin", run, cache);

    cache->has_thread = !error;
    return error;
}

void thread_stop(struct pincache *cache)
{
    if (cache->has_thread) {
        waker_interrupt(&cache->reclaim.waker);
        os_join(cache->thread);
    }
}
