#include "cache/reclaim.h"

#include "base/callback.h"
#include "base/sanitizer.h"
#include "cache/backend.h"
#include "cache/cache.h"

/* A pass drops the lock to unpin up to this many records, which then leave the tree together. */
enum { BATCH = 256 };

/* A miss makes a pass once this many bytes have died, or BATCH small regions, which is enough to pay for a barrier. */
#define HELP_AFTER ((uint64_t)32 << 20)

static struct record *pop(struct queue *queue)
{
    return CONTAINER_OF(queue_pop(queue), struct record, reclaim);
}

static void enqueue(struct reclaim *reclaim, struct record *record)
{
    const uint64_t weight = MAX(MIN(record->region.length, HELP_AFTER), HELP_AFTER / BATCH);

    /* An addition that is lost in a race only delays help. */
    atomic_store_explicit(&reclaim->backlog, count_of(&reclaim->backlog) + weight, memory_order_relaxed);
    inbox_push(&reclaim->inbox, &record->reclaim);
}

void reclaim_hand_over(struct reclaim *reclaim, struct record *record)
{
    enqueue(reclaim, record);
    reclaim_announce(reclaim);
}

bool reclaim_kill(struct pincache *cache, struct record *record, uint64_t when, enum cause cause)
{
    /* Pairs with backend_unpin(). */
    tsan_release(record);
    const uint64_t before = record_kill(record, when, cause);

    if ((before & (RECORD_LIVE | RECORD_PARKED)) != RECORD_LIVE)
        return before != 0;
    if (record_leases(before))
        quota_hold(&cache->quota, record_charge(record), before & RECORD_MERGED);
    else
        enqueue(&cache->reclaim, record);
    return true;
}

bool reclaim_park(struct pincache *cache, struct record *record, uint64_t life)
{
    if (likely(!record_leases(record_state(record))))
        return false;
    /* Once it is parked it may have a new keeper, so this is read first. */
    const struct amount charge = record_charge(record);
    const bool merged = record_state(record) & RECORD_MERGED, parked = record_park(record, life);

    if (parked)
        quota_hold(&cache->quota, charge, merged);
    return parked;
}

bool reclaim_enter(struct reclaim *reclaim, unsigned *ticket)
{
    *ticket = two_phase_enter(&reclaim->unpinning);
    if (likely(!reclaim_is_stopping(reclaim)))
        return true;
    reclaim_leave(reclaim, *ticket);
    return false;
}

void reclaim_stop(struct reclaim *reclaim)
{
    /* Pairs with reclaim_is_stopping(). */
    atomic_store_explicit(&reclaim->stopping, true, memory_order_seq_cst);
    two_phase_wait(&reclaim->unpinning);
}

const struct hazard_set *reclaim_lock(struct pincache *cache)
{
    pthread_mutex_lock(&cache->reclaim.lock);
    hand_admit_newcomers(&cache->hand);
    hazard_scan(&cache->hazards, &cache->reclaim_scan);
    return &cache->reclaim_scan;
}

/* Make the next scan see every lease on the dead in @queue. If none of them was ever hit, that takes no barrier. */
static bool barrier_for(const struct pincache *cache, struct queue queue)
{
    while (queue.length)
        if (record_state(pop(&queue)) & RECORD_EVER_HIT)
            return hazard_barrier(&cache->hazards);
    return true;
}

/* Scan, and sort the inbox and `waiting` into ready, waiting and parked. Under the lock. True if the inbox had any. */
static bool triage(struct pincache *cache)
{
    struct reclaim *const reclaim = &cache->reclaim;
    struct queue dead = reclaim->waiting;

    /* Set before the inbox empties, so that reclaim_has_work() stays true throughout this pass. */
    atomic_store_explicit(&reclaim->queued, true, memory_order_seq_cst);
    atomic_store_explicit(&reclaim->backlog, 0, memory_order_relaxed);
    struct queue arrived = inbox_take(&reclaim->inbox);
    const bool any_new = arrived.length != 0;

    /* If the kernel refuses the barrier, a scan proves nothing, so the records stay pinned until a later pass. */
    if (barrier_for(cache, arrived))
        queue_append(&dead, arrived);
    else
        while (arrived.length)
            inbox_push(&reclaim->inbox, queue_pop(&arrived));

    reclaim->waiting = (struct queue){0};
    if (dead.length)
        hazard_scan(&cache->hazards, &cache->reclaim_scan);
    WEAK_POINT("between-hazards-and-counts");
    while (dead.length) {
        struct record *const record = pop(&dead);

        /*
         * The count is read after the scan. A thread that retains a lease raises the count and may then clear its
         * hazard pointer, so the other order could miss both.
         */
        if (!reclaim_park(cache, record, 0))
            queue_push(hazard_set_has(&cache->reclaim_scan, record) ? &reclaim->waiting : &reclaim->ready,
                       &record->reclaim);
    }
    return any_new;
}

/* Arm the timer for the records that wait, and wake whoever reclaims for those that are ready. Under the lock. */
static void schedule(struct reclaim *reclaim, bool any_new)
{
    const bool waiting = reclaim->waiting.length || atomic_load_explicit(&reclaim->polling, memory_order_relaxed);

    atomic_store_explicit(&reclaim->queued, waiting || reclaim->ready.length, memory_order_relaxed);
    waker_retry(&reclaim->waker, !waiting ? RETRY_NEVER : any_new ? RETRY_SOON : RETRY_LATER);
    if (reclaim->ready.length)
        reclaim_announce(reclaim);
}

void reclaim_keep_polling(struct reclaim *reclaim, bool polling, bool anew)
{
    pthread_mutex_lock(&reclaim->lock);
    atomic_store_explicit(&reclaim->polling, polling, memory_order_relaxed);
    schedule(reclaim, anew);
    pthread_mutex_unlock(&reclaim->lock);
}

void reclaim_triage(struct pincache *cache)
{
    pthread_mutex_lock(&cache->reclaim.lock);
    schedule(&cache->reclaim, triage(cache));
    pthread_mutex_unlock(&cache->reclaim.lock);
}

/* Take the first few of @records out of the tree in one commit. Returns how many, which is 0 if memory ran out. */
static size_t unlink_some(struct draft *draft, struct record *const *records, size_t count)
{
    /* A long draft loses every race with short ones, so each loss shortens it. */
    for (size_t limit = count;; limit = (limit + 3) / 4) {
        size_t done = 0;

        draft_restart(draft);
        for (; done < limit && draft_can_edit(draft, 1); done++)
            if (record_state(records[done]) & RECORD_IN_TREE &&
                draft_delete(draft, record_interval(records[done])) == -ENOMEM)
                return 0;
        if (draft_commit(draft))
            return done;
    }
}

/* Take unpinned records out of the tree and the hints, and free them. If memory runs out, the rest go to @again. */
static void free_records(struct pincache *cache, struct record *const *records, size_t count, struct queue *again)
{
    struct draft draft;
    size_t freed = 0;

    if (!count)
        return;
    draft_open(&draft, &cache->tree);
    for (size_t some = 1; some && freed < count;) {
        some = unlink_some(&draft, records + freed, count - freed);
        for (const size_t end = freed + some; freed < end; freed++) {
            if (records[freed]->kind != KIND_ONCE)
                hints_remove(&cache->hints, records[freed]);
            draft_defer(&draft, &cache->records, &records[freed]->slab);
        }
    }
    draft_close(&draft);
    while (freed < count)
        queue_push(again, &records[freed++]->reclaim);
}

/* Unpin and free records that have no lease. Those for which that fails go to @again. Returns how many it unpinned. */
static unsigned unpin_and_free(struct pincache *cache, struct record **records, size_t count, struct queue *again)
{
    unsigned unpinned = 0;
    size_t to_free = 0;

    for (size_t i = 0; i < count; i++) {
        const bool pinned = record_state(records[i]) & RECORD_CHARGED;

        if (pinned && backend_unpin(cache, records[i])) {
            queue_push(again, &records[i]->reclaim);
        } else {
            unpinned += pinned;
            records[to_free++] = records[i];
        }
    }
    free_records(cache, records, to_free, again);
    return unpinned;
}

unsigned reclaim_pass(struct pincache *cache, unsigned budget)
{
    struct reclaim *const reclaim = &cache->reclaim;
    struct queue again = {0};
    unsigned unpinned = 0, ticket;

    if (!reclaim_has_work(reclaim) || !reclaim_enter(reclaim, &ticket))
        return 0;
    pthread_mutex_lock(&reclaim->lock);
    const bool any_new = triage(cache);
    /* Take no more than are ready now, or other threads' additions could keep this pass going for ever. */
    for (size_t left = reclaim->ready.length; (left = MIN(left, reclaim->ready.length)) && unpinned < budget;) {
        const size_t count = MIN(MIN(left, BATCH), budget - unpinned);
        struct record *batch[BATCH];

        for (size_t i = 0; i < count; i++)
            batch[i] = pop(&reclaim->ready);
        left -= count;
        pthread_mutex_unlock(&reclaim->lock);
        unpinned += unpin_and_free(cache, batch, count, &again);
        pthread_mutex_lock(&reclaim->lock);
    }
    queue_append(&reclaim->waiting, again);
    schedule(reclaim, any_new);
    pthread_mutex_unlock(&reclaim->lock);
    reclaim_leave(reclaim, ticket);
    return unpinned;
}

void reclaim_help(struct pincache *cache)
{
    if (unlikely(count_of(&cache->reclaim.backlog) >= HELP_AFTER) && !callback_inside_any()) {
        atomic_store_explicit(&cache->reclaim.helped, true, memory_order_relaxed);
        reclaim_pass(cache, 2 * BATCH);
    }
}

int reclaim_now(struct pincache *cache, struct record *record)
{
    const int error = record_state(record) & RECORD_CHARGED ? backend_unpin(cache, record) : 0;
    struct queue again = {0};

    if (!error)
        free_records(cache, &record, 1, &again);
    if (error || again.length)
        reclaim_hand_over(&cache->reclaim, record);
    return error;
}

int reclaim_unless_leased(struct pincache *cache, struct record *record)
{
    const bool conclusive = !(record_state(record) & RECORD_EVER_HIT) || hazard_barrier(&cache->hazards);

    /* Taking the lock also waits out a holder who saw this record live. The count is read last, as in triage(). */
    const bool hazarded = hazard_set_has(reclaim_lock(cache), record);
    reclaim_unlock(&cache->reclaim);
    if (!conclusive || hazarded || record_leases(record_state(record))) {
        reclaim_hand_over(&cache->reclaim, record);
        return -EBUSY;
    }
    const int error = reclaim_now(cache, record);
    return error == -EBUSY ? -EIO : error;
}
