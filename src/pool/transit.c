/* Adding segments to a pool and giving them back, within the pool's limit. pool.h says what a transit is. */
#include <errno.h>

#include "base/compiler.h"
#include "base/wait.h"
#include "pool/pool.h"

/* A default segment is at most 1/GROWTH_SHARE of the pool, which bounds the unused pinned bytes in the newest one. */
enum { GROWTH_SHARE = 16 };

/* A result of try_segment(), beside 0 and negative errnos: the segment did not start on a page, and is too short. */
enum { MISALIGNED = 1 };

/* Other threads may keep taking the bytes that a request frees, so it gives up after this many tries. */
enum { ROUNDS = 16 };

/* Empty segments never take a pool past this many times the most that it has needed. */
enum { PEAK_FACTOR = 3 };

/*
 * How many transits this thread has under way, in any pool. A call that finds one comes from that transit's callback,
 * and must not wait for transits to end.
 */
static THREAD_LOCAL unsigned own_transits;

/* Called with the pool's lock held. */
static void begin_transit(struct pincache_pool *pool)
{
    pool->transits++;
    own_transits++;
}

/* Takes the pool's lock. @changed says whether a segment was added or given back. */
static void end_transit(struct pincache_pool *pool, size_t freed, bool changed)
{
    pthread_mutex_lock(&pool->lock);
    pool->bytes -= freed;
    pool->changes += changed;
    pool->transits--;
    own_transits--;
    pthread_mutex_unlock(&pool->lock);
}

static size_t bytes_left(const struct pincache_pool *pool)
{
    return pool->source.config.max_bytes - pool->bytes;
}

/* The size of the next segment, unless a request needs more or a limit leaves less. */
static size_t ordinary_size(const struct pincache_pool *pool)
{
    size_t size = pool->least_segment;

    while (size < pool->most_segment && 2 * size <= pool->bytes / GROWTH_SHARE)
        size *= 2;
    return size;
}

/*
 * Begin the transit of a new segment, and charge its size to the pool. Returns that size, which is as near the ordinary
 * size as @least, @most and the pool's limit allow; or 0, with no transit, if @least is over the limit.
 */
static size_t reserve(struct pincache_pool *pool, size_t least, size_t most)
{
    pthread_mutex_lock(&pool->lock);
    const size_t pages_left = bytes_left(pool) & ~(pool->source.page - 1);
    const size_t wanted = MIN(ordinary_size(pool), most), size = MAX(MIN(wanted, pages_left), least);

    if (size <= pages_left) {
        pool->bytes += size;
        begin_transit(pool);
    }
    pthread_mutex_unlock(&pool->lock);
    return size <= pages_left ? size : 0;
}

/* Raise *@reserved to the @size that the source really gave, or return false if that is over the limit. */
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

/* Obtain and pin the segment that reserve() charged, allocate the block in it, and end the transit. */
static int try_segment(struct pincache_pool *pool, size_t reserved, struct shape shape, struct placement *placement)
{
    struct segment *const segment = segment_obtain(&pool->source, reserved, shape.align);
    int error = -ENOMEM;

    if (segment && reserve_more(pool, &reserved, segment->size))
        error = block_fits(&segment->first, shape) ? segment_pin(&pool->source, segment) : MISALIGNED;
    if (error) {
        if (segment)
            segment_give_back(&pool->source, segment);
        end_transit(pool, reserved, false);
        return error;
    }
    error = shards_adopt(&pool->shards, segment, shape, placement);
    end_transit(pool, 0, true);
    return error;
}

static int add_segment(struct pincache_pool *pool, struct shape shape, struct placement *placement)
{
    const struct source *const source = &pool->source;
    size_t least = align_up(shape.size, source->page) + segment_slack(source, shape.align), most = SIZE_MAX;

    for (size_t size; (size = reserve(pool, least, most));) {
        const int error = try_segment(pool, size, shape, placement);
        const bool full = error == -ENOMEM || error == -EAGAIN;

        /*
         * If the segment was misaligned, ask for one page more, which is enough wherever it starts. If a limit refused
         * it, try half the size, unless the config sets the size.
         */
        if (error == MISALIGNED)
            least += source->page;
        else if (full && size > least && !source->config.segment_size)
            most = align_up(size / 2, source->page);
        else
            return error;
    }
    return -ENOMEM;
}

/* Begin the transit of the stuck and the empty segments, or of @all. Returns them, or NULL with no transit begun. */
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
    end_transit(pool, freed, count > 0);
    return error ? error : count;
}

static uint64_t changes_now(struct pincache_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    const uint64_t changes = pool->changes;
    pthread_mutex_unlock(&pool->lock);
    return changes;
}

/*
 * Wait until the pool has changed since @changes, or no transit is under way. Returns whether it is worth trying again:
 * the pool has changed, or we waited for a transit, which may have held bytes and then failed.
 */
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
 * Whether to give back the empty segments before the pool grows by @size. If they stayed, a series of ever larger
 * requests would leave one empty segment behind each.
 *
 * Counting the empty bytes visits every segment. So we count only when the pool would pass PEAK_FACTOR times its peak
 * need, but then give back from PEAK_FACTOR - 1 times. The pool thus grows by at least its peak between two counts.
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
        /* Read this before the search, so that a segment that is added too late for the search counts as a change. */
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
