#include "cache/reclaim.h"

#include <limits.h>
#include <poll.h>

#include "base/callback.h"
#include "base/clock.h"
#include "base/os.h"
#include "cache/cache.h"
#include "cache/region.h"

enum {
    BATCH = 256,      /* records for one scan of the slots */
    HELP_AFTER = 256, /* arrivals that make a miss reclaim; enough to hide the cost of the barrier */
};

#define HELP_AFTER_BYTES ((uint64_t)32 << 20)

/* The thread rests between passes, so that a burst of deaths shares one barrier. */
#define THREAD_REST MILLISECOND

static void queue_push(struct queue *queue, struct record *record)
{
    record_set_next(record, NULL);
    if (queue->length++)
        record_set_next(queue->last, record);
    else
        queue->first = record;
    queue->last = record;
}

static struct record *queue_pop(struct queue *queue)
{
    struct record *const record = queue->first;

    queue->first = record_next(record);
    queue->length--;
    return record;
}

static void queue_move(struct queue *to, struct queue *from)
{
    if (!from->length)
        return;
    if (to->length)
        record_set_next(to->last, from->first);
    else
        to->first = from->first;
    to->last = from->last;
    to->length += from->length;
    *from = (struct queue){0};
}

/* A lost count only delays help. */
static void count_arrivals(struct reclaim *reclaim, unsigned count)
{
    atomic_store_explicit(&reclaim->arrivals, atomic_load_explicit(&reclaim->arrivals, memory_order_relaxed) + count,
                          memory_order_relaxed);
}

void reclaim_expect(struct pincache *cache, uint64_t bytes)
{
    count_arrivals(&cache->reclaim,
                   bytes < HELP_AFTER_BYTES ? (unsigned)(bytes * HELP_AFTER / HELP_AFTER_BYTES) : HELP_AFTER);
}

void reclaim_enqueue(struct pincache *cache, struct record *record)
{
    struct reclaim *const reclaim = &cache->reclaim;
    struct record *head = atomic_load_explicit(&reclaim->inbox, memory_order_relaxed);

    do {
        record_set_next(record, head);
        /* Pairs with the exchange in gather(): the record's death comes before the barrier. */
    } while (!atomic_compare_exchange_weak_explicit(&reclaim->inbox, &head, record, memory_order_release,
                                                    memory_order_relaxed));
    count_arrivals(reclaim, 1);
}

void reclaim_announce(struct pincache *cache)
{
    waker_announce(&cache->reclaim.waker);
}

/* Make every dead record ready. Returns whether any was new. Under the lock. */
static bool gather(struct pincache *cache)
{
    struct reclaim *const reclaim = &cache->reclaim;

    queue_move(&reclaim->ready, &reclaim->waiting);
    atomic_store_explicit(&reclaim->arrivals, 0, memory_order_relaxed);
    /* Pairs with reclaim_enqueue(). */
    struct record *record = atomic_exchange_explicit(&reclaim->inbox, NULL, memory_order_acquire);
    if (!record)
        return false;

    /* Without the barrier no scan proves anything, and a pin too many is the lesser harm. */
    const bool conclusive = slots_barrier(&cache->slots);
    for (struct record *next; record; record = next) {
        next = record_next(record);
        if (conclusive)
            queue_push(&reclaim->ready, record);
        else
            reclaim_enqueue(cache, record);
    }
    return true;
}

/* Take up to @wanted idle records from the first *@quota ready ones, and count the quota down. Under the lock. */
static size_t claim(struct pincache *cache, size_t *quota, struct record **claimed, size_t wanted)
{
    struct reclaim *const reclaim = &cache->reclaim;
    struct record *batch[BATCH], *record = reclaim->ready.first;
    bool leased[BATCH];
    size_t count = 0, taken = 0;

    *quota = *quota < reclaim->ready.length ? *quota : reclaim->ready.length;
    for (; count < BATCH && count < *quota; record = record_next(record))
        batch[count++] = record;
    if (count)
        slots_scan(&cache->slots, batch, count, leased);
    for (size_t i = 0; i < count && taken < wanted; i++, --*quota) {
        if (leased[i])
            queue_push(&reclaim->waiting, queue_pop(&reclaim->ready));
        else
            claimed[taken++] = queue_pop(&reclaim->ready);
    }
    return taken;
}

/* Take the first few of @records out of the tree in one step. Returns how many, which is 0 if memory ran out. */
static size_t unlink_some(struct draft *draft, struct record *const *records, size_t count)
{
    /* A long draft loses every race with short ones, so each loss shortens it. */
    for (size_t limit = count;; limit = (limit + 3) / 4) {
        size_t done = 0;

        draft_restart(draft);
        for (; done < limit && draft_has_room(draft); done++) {
            const uint64_t state = atomic_load_explicit(&records[done]->state, memory_order_acquire);

            /* The load pairs with commit_record() in publish.c, which may have taken it out already. */
            if (state & RECORD_IN_TREE && draft_delete(draft, record_interval(records[done])) == -ENOMEM)
                return 0;
        }
        if (draft_commit(draft))
            return done;
    }
}

/* Free records that are not pinned. Returns how many, from the first; fewer than @count only if memory ran out. */
static size_t bury(struct pincache *cache, struct record *const *records, size_t count)
{
    struct draft draft;
    size_t buried = 0;

    draft_open(&draft, &cache->tree);
    for (size_t some = 1; some && buried < count;) {
        some = unlink_some(&draft, records + buried, count - buried);
        for (const size_t end = buried + some; buried < end; buried++) {
            if (!(atomic_load_explicit(&records[buried]->state, memory_order_relaxed) & RECORD_ONCE))
                hints_remove(&cache->hints, records[buried]);
            draft_defer_item(&draft, &records[buried]->link);
        }
    }
    draft_close(&draft);
    return buried;
}

/* Unpin and free idle records. Those that resist go to @again. Returns how many were unpinned. */
static unsigned finish(struct pincache *cache, struct record **records, size_t count, struct queue *again)
{
    unsigned unpinned = 0;
    size_t loose = 0;

    for (size_t i = 0; i < count; i++) {
        if (atomic_load_explicit(&records[i]->state, memory_order_relaxed) & RECORD_PINNED) {
            if (!region_unpin(cache, records[i])) {
                queue_push(again, records[i]);
                continue;
            }
            unpinned++;
        }
        records[loose++] = records[i];
    }
    for (size_t i = loose ? bury(cache, records, loose) : 0; i < loose; i++)
        queue_push(again, records[i]);
    return unpinned;
}

/* Leave the descriptor telling what remains. Under the lock. */
static void schedule(struct reclaim *reclaim, bool any_new)
{
    const bool waiting = reclaim->waiting.length != 0;

    atomic_store_explicit(&reclaim->queued, waiting || reclaim->ready.length, memory_order_relaxed);
    waker_retry(&reclaim->waker, !waiting ? RETRY_NEVER : any_new ? RETRY_SOON : RETRY_LATER);
    if (reclaim->ready.length)
        waker_announce(&reclaim->waker);
}

static bool is_stopping(const struct reclaim *reclaim)
{
    /* Pairs with reclaim_stop(): it waits for whoever has entered a gate, or they see this. */
    return atomic_load_explicit(&reclaim->stopping, memory_order_seq_cst);
}

bool reclaim_enter(struct pincache *cache, struct two_phase *gate, unsigned *ticket)
{
    *ticket = two_phase_enter(gate);
    if (likely(!is_stopping(&cache->reclaim)))
        return true;
    two_phase_leave(gate, *ticket);
    return false;
}

/* Look once at each record that is dead now, until @budget are unpinned. Returns how many were. */
static unsigned pass(struct pincache *cache, unsigned budget)
{
    struct reclaim *const reclaim = &cache->reclaim;
    struct queue again = {0};
    unsigned unpinned = 0, ticket;

    if (!reclaim_enter(cache, &reclaim->unpinning, &ticket))
        return 0;
    pthread_mutex_lock(&reclaim->lock);
    const bool any_new = gather(cache);
    for (size_t quota = reclaim->ready.length; quota && unpinned < budget;) {
        struct record *claimed[BATCH];
        const size_t count = claim(cache, &quota, claimed, budget - unpinned);

        /* An unpin may take long, and meanwhile others must know that there is more to do. */
        atomic_store_explicit(&reclaim->queued, true, memory_order_relaxed);
        pthread_mutex_unlock(&reclaim->lock);
        unpinned += finish(cache, claimed, count, &again);
        pthread_mutex_lock(&reclaim->lock);
    }
    queue_move(&reclaim->waiting, &again);
    schedule(reclaim, any_new);
    pthread_mutex_unlock(&reclaim->lock);
    two_phase_leave(&reclaim->unpinning, ticket);
    return unpinned;
}

bool reclaim_has_work(const struct pincache *cache)
{
    return atomic_load_explicit(&cache->reclaim.inbox, memory_order_relaxed) ||
           atomic_load_explicit(&cache->reclaim.queued, memory_order_relaxed);
}

static unsigned progress(struct pincache *cache, unsigned budget)
{
    waker_acknowledge(&cache->reclaim.waker);
    return reclaim_has_work(cache) ? pass(cache, budget) : 0;
}

void reclaim_now(struct pincache *cache, struct record *record)
{
    struct queue again = {0};

    finish(cache, &record, 1, &again);
    if (again.length) {
        reclaim_enqueue(cache, record);
        reclaim_announce(cache);
    }
}

void reclaim_help(struct pincache *cache)
{
    if (unlikely(atomic_load_explicit(&cache->reclaim.arrivals, memory_order_relaxed) >= HELP_AFTER) &&
        !callback_inside_any()) {
        atomic_store_explicit(&cache->reclaim.helped, true, memory_order_relaxed);
        pass(cache, 2 * HELP_AFTER);
    }
}

unsigned reclaim_pass(struct pincache *cache)
{
    return pass(cache, UINT_MAX);
}

static void *reclaim_run(void *argument)
{
    struct pincache *const cache = argument;
    struct reclaim *const reclaim = &cache->reclaim;
    struct pollfd wanted = {.fd = reclaim->waker.fd, .events = POLLIN};

    while (!is_stopping(reclaim)) {
        poll(&wanted, 1, -1);
        progress(cache, UINT_MAX);
        /* While misses come so fast that they reclaim, joining in would only fight them for the root. */
        while (!is_stopping(reclaim)) {
            clock_sleep(THREAD_REST);
            if (!atomic_exchange_explicit(&reclaim->helped, false, memory_order_relaxed))
                break;
        }
    }
    return NULL;
}

int reclaim_start(struct pincache *cache)
{
    struct reclaim *const reclaim = &cache->reclaim;
    int error = waker_open(&reclaim->waker);

    if (error)
        return error;
    pthread_mutex_init(&reclaim->lock, NULL);
    if (cache->settings.reclaim == PINCACHE_RECLAIM_THREAD)
        error = os_spawn(&reclaim->thread, "pincache-unpin", reclaim_run, cache);
    if (error)
        waker_close(&reclaim->waker);
    return error;
}

void reclaim_stop(struct pincache *cache)
{
    struct reclaim *const reclaim = &cache->reclaim;

    /* Pairs with is_stopping(). */
    atomic_store_explicit(&reclaim->stopping, true, memory_order_seq_cst);
    two_phase_wait(&reclaim->visitors);
    /* First, or a callback that calls progress could take the announcement from the thread. */
    two_phase_wait(&reclaim->unpinning);
    if (cache->settings.reclaim == PINCACHE_RECLAIM_THREAD) {
        waker_announce(&reclaim->waker);
        pthread_join(reclaim->thread, NULL);
    }
}

int pincache_progress(struct pincache *cache, unsigned budget)
{
    const int error = cache_check(cache);

    if (error)
        return error;
    cache_settle(cache);
    return (int)progress(cache, budget < INT_MAX ? budget : INT_MAX);
}

int pincache_fd(struct pincache *cache)
{
    const int error = cache_check(cache);

    return error ? error : cache->reclaim.waker.fd;
}
