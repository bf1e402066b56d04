/* Adding segments to a pool and taking them out, within its limit and with its lock dropped. */
#include <errno.h>

#include "base/compiler.h"
#include "base/wait.h"
#include "pool/pool.h"

/* A default segment is at most this share of the pool, which bounds the pinned bytes that the newest leaves unused. */
enum { GROWTH_SHARE = 16 };

/* From try_segment(): it did not start on a page, and too few whole pages were left. No errno is positive here. */
enum { MISALIGNED = 1 };

/* Other threads may keep taking the bytes that a request frees, so it gives up after this many tries. */
enum { ROUNDS = 16 };

/* Empty segments never take a pool past this many times the most that it has needed. */
enum { PEAK_FACTOR = 3 };

/* This thread's transits, in any pool. If it has one, it is inside a callback, and a wait could be for itself. */
static THREAD_LOCAL unsigned own_transits;

/* These two run under the lock. */
static void begin_transit(struct pincache_pool *pool)
{
    pool->transits++;
    own_transits++;
}

static void end_transit(struct pincache_pool *pool, size_t freed, bool changed)
{
    pool->bytes -= freed;
    pool->changes += changed;
    pool->transits--;
    own_transits--;
}

static size_t bytes_left(const struct pincache_pool *pool)
{
    return pool->source.config.max_bytes - pool->bytes;
}

static size_t ordinary_size(const struct pincache_pool *pool)
{
    size_t size = pool->least_segment;

    while (size < pool->most_segment && 2 * size <= pool->bytes / GROWTH_SHARE)
        size *= 2;
    return size;
}

/* Begin the transit of a new segment, as near the ordinary size as the bounds allow. Returns its size, or 0. */
static size_t reserve(struct pincache_pool *pool, size_t least, size_t most)
{
    pthread_mutex_lock(&pool->lock);
    const size_t pages_left = bytes_left(pool) & ~(pool->source.page - 1);
    size_t size = ordinary_size(pool);

    size = size < most ? size : most;
    size = size < pages_left ? size : pages_left;
    size = size > least ? size : least;
    if (size <= pages_left) {
        pool->bytes += size;
        begin_transit(pool);
    }
    pthread_mutex_unlock(&pool->lock);
    return size <= pages_left ? size : 0;
}

/* Raise a reservation to what the source really gave. */
static bool reserve_more(struct pincache_pool *pool, size_t *reserved, size_t size)
{
    pthread_mutex_lock(&pool->lock);
    const bool fits = size - *reserved <= bytes_left(pool);
    if (fits) {
        pool->bytes += size - *reserved;
        *reserved = size;
    }
    pthread_mutex_unlock(&pool->lock);
    return fits;
}

static int adopt(struct pincache_pool *pool, struct segment *segment, struct shape shape, struct placement *placement)
{
    const int error = shards_adopt(&pool->shards, segment, shape, placement);

    pthread_mutex_lock(&pool->lock);
    end_transit(pool, 0, true);
    pthread_mutex_unlock(&pool->lock);
    return error;
}

/* Finish the transit that reserve() began. */
static int try_segment(struct pincache_pool *pool, size_t reserved, struct shape shape, struct placement *placement)
{
    struct segment *const segment = segment_obtain(&pool->source, reserved, shape.align);
    int error = -ENOMEM;

    if (segment && reserve_more(pool, &reserved, segment->size))
        error = block_fits(&segment->first, shape) ? segment_pin(&pool->source, segment) : MISALIGNED;
    if (!error)
        return adopt(pool, segment, shape, placement);
    if (segment)
        segment_give_back(&pool->source, segment);
    pthread_mutex_lock(&pool->lock);
    end_transit(pool, reserved, false);
    pthread_mutex_unlock(&pool->lock);
    return error;
}

static int add_segment(struct pincache_pool *pool, struct shape shape, struct placement *placement)
{
    const struct source *const source = &pool->source;
    size_t least = align_up(shape.size, source->page) + segment_slack(source, shape.align), most = SIZE_MAX;

    for (size_t size; (size = reserve(pool, least, most));) {
        const int error = try_segment(pool, size, shape, placement);
        const bool full = error == -ENOMEM || error == -EAGAIN;

        /* With one page more it fits wherever it starts. A size that the caller chose is not halved. */
        if (error == MISALIGNED)
            least += source->page;
        else if (full && size > least && !source->config.segment_size)
            most = align_up(size / 2, source->page);
        else
            return error;
    }
    return -ENOMEM;
}

/* Begin the transit of the stuck segments and the empty ones, or @all. Returns them, or NULL with no transit begun. */
static struct segment *withdraw(struct pincache_pool *pool, bool all)
{
    pthread_mutex_lock(&pool->lock);
    struct segment *leaving = pool->stuck;

    pool->stuck = NULL;
    shards_withdraw(&pool->shards, all, &leaving);
    if (leaving)
        begin_transit(pool);
    pthread_mutex_unlock(&pool->lock);
    return leaving;
}

static void keep_stuck(struct pincache_pool *pool, struct segment *segment)
{
    pthread_mutex_lock(&pool->lock);
    segment->next = pool->stuck;
    pool->stuck = segment;
    pthread_mutex_unlock(&pool->lock);
}

int pool_shrink(struct pincache_pool *pool, bool all)
{
    struct segment *leaving = withdraw(pool, all);
    size_t freed = 0;
    int count = 0, error = 0;

    if (!leaving)
        return 0;
    segments_unpin(&pool->source, leaving);
    for (struct segment *next; leaving; leaving = next) {
        next = leaving->next;
        if (leaving->stuck && !all) {
            keep_stuck(pool, leaving);
            error = -EIO;
        } else {
            freed += leaving->size;
            count++;
            segment_give_back(&pool->source, leaving);
        }
    }
    pthread_mutex_lock(&pool->lock);
    end_transit(pool, freed, count > 0);
    pthread_mutex_unlock(&pool->lock);
    return error ? error : count;
}

static uint64_t changes_now(struct pincache_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    const uint64_t changes = pool->changes;
    pthread_mutex_unlock(&pool->lock);
    return changes;
}

/* Wait for other threads' transits. Returns whether there was any, or the pool has changed since @changes. */
static bool await_change(struct pincache_pool *pool, uint64_t changes, struct wait *wait)
{
    for (bool waited = false;; waited = true) {
        pthread_mutex_lock(&pool->lock);
        const bool changed = pool->changes != changes, busy = pool->transits != 0;
        pthread_mutex_unlock(&pool->lock);

        if (changed || !busy)
            return changed || waited;
        if (own_transits || !wait_pause(wait))
            return false;
    }
}

/*
 * Whether the empty segments should go before the pool grows by @size. Requests of ever larger sizes would otherwise
 * leave a segment behind each. Counting them visits every segment, so it is done only at PEAK_FACTOR, and acted on from
 * one less: the pool then grows by its peak between two counts.
 */
static bool is_wasteful(struct pincache_pool *pool, size_t size)
{
    bool wasteful = false;

    pthread_mutex_lock(&pool->lock);
    size = MAX(size, ordinary_size(pool));
    if (pool->bytes + size > PEAK_FACTOR * pool->peak_needed) {
        const size_t needed = pool->bytes - shards_empty_bytes(&pool->shards);

        pool->peak_needed = MAX(pool->peak_needed, needed);
        wasteful = pool->bytes + size > (PEAK_FACTOR - 1) * MAX(pool->peak_needed, needed + size);
    }
    pthread_mutex_unlock(&pool->lock);
    return wasteful;
}

int pool_grow(struct pincache_pool *pool, struct shape shape, struct placement *placement)
{
    struct wait wait = wait_for(SECOND);
    bool may_succeed = true;
    int refusal = 0;

    for (unsigned round = 0;; round++) {
        /* Before the search, so that a segment that the search misses counts as a change. */
        const uint64_t changes = changes_now(pool);
        const int error = shards_place(&pool->shards, shape, placement);

        if (error != -ENOENT)
            return error;
        if (!may_succeed || round == ROUNDS)
            return refusal;
        if (is_wasteful(pool, shape.size))
            pool_shrink(pool, false);
        refusal = add_segment(pool, shape, placement);
        if (refusal != -ENOMEM && refusal != -EAGAIN)
            return refusal;
        may_succeed = pool_shrink(pool, false) > 0 || await_change(pool, changes, &wait);
    }
}
