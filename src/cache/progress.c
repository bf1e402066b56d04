/* The calls with which a program drives reclaim and eviction itself. */
#include <limits.h>

#include "base/callback.h"
#include "base/sanitizer.h"
#include "cache/cache.h"
#include "cache/thread.h"

int pincache_progress(struct pincache *cache, unsigned budget)
{
    const int error = cache_check(cache);

    if (error)
        return error;
    cache_settle(cache);
    waker_acknowledge(&cache->reclaim.waker);
    const unsigned unpinned = reclaim_pass(cache, MIN(budget, INT_MAX));
    if (async_is_busy(&cache->async))
        async_progress(cache);
    return (int)unpinned;
}

int pincache_fd(struct pincache *cache)
{
    int result = cache_check(cache);

    if (result)
        return result;
    struct reclaim *const reclaim = &cache->reclaim;
    if (atomic_load_explicit(&reclaim->waker.has_fd, memory_order_acquire))
        return reclaim->waker.fd;

    pthread_mutex_lock(&reclaim->lock);
    if (cache->kernel && !reclaim_is_stopping(reclaim))
        result = thread_start(cache);
    if (!result)
        result = waker_open_fd(&reclaim->waker);
    pthread_mutex_unlock(&reclaim->lock);
    /* Nobody has signalled the work that came before the descriptor. */
    if ((!reclaim->waker.thread_reclaims && reclaim_has_work(reclaim)) || async_needs_progress(cache))
        waker_signal(&reclaim->waker);
    return result;
}

/* Kill idle regions worth @bytes, unpin all that is dead, and wait for other threads' unpins. */
static void evict(struct pincache *cache, size_t bytes)
{
    struct reclaim *const reclaim = &cache->reclaim;
    unsigned ticket;

    if (!reclaim_enter(reclaim, &ticket))
        return;
    cache_settle(cache);
    if (bytes) {
        hand_evict(cache, reclaim_lock(cache), (struct amount){MEMORY_ANY, bytes, 0});
        reclaim_unlock(reclaim);
    }
    /* This pass answers the descriptor's signal, except for the asynchronous requests. */
    waker_acknowledge(&reclaim->waker);
    if (async_needs_progress(cache))
        waker_signal(&reclaim->waker);
    reclaim_pass(cache, UINT_MAX);
    reclaim_leave(reclaim, ticket);
    if (!callback_inside_any())
        two_phase_wait(&reclaim->unpinning);
    /* Pairs with backend_unpin(). */
    tsan_acquire(&cache->quota);
}

int pincache_evict(struct pincache *cache, size_t bytes)
{
    const int error = cache_check(cache);

    if (error)
        return error;
    const uint64_t before = count_of(&cache->counts.unpins);
    evict(cache, bytes);
    const uint64_t unpinned = count_of(&cache->counts.unpins) - before;
    return (int)MIN(unpinned, INT_MAX);
}

int pincache_flush(struct pincache *cache)
{
    const int error = cache_check(cache);

    if (error)
        return error;
    const uint64_t failures = count_of(&cache->counts.unpin_failures);
    evict(cache, SIZE_MAX);
    hints_trim(&cache->hints, &cache->tree, count_of(&cache->quota.charged.regions));
    deferred_trim(&cache->deferred);
    return count_of(&cache->counts.unpin_failures) == failures && !count_of(&cache->reclaim.stuck) ? 0 : -EIO;
}
