#include "limit/pressure.h"

#include <limits.h>

#include "base/callback.h"
#include "cache/backend.h"
#include "cache/cache.h"
#include "cache/list.h"
#include "limit/held.h"

#define HEADWAY_LIMIT SECOND
#define TOTAL_LIMIT (4 * SECOND)
#define LINGER_POLL (20 * MILLISECOND)
/* Where unpinned memory lingers, an eviction after this time is the last that can pay off before the deadline. */
#define LAST_LINGERING_EVICTION (3 * SECOND / 2)
/* How long the first in the queue lets other threads' unpins go on before it asks a full backend again. */
#define UNPIN_WAIT (100 * MILLISECOND)

enum {
    /* Evictions go in batches, which share a barrier: 1/BATCH_PART of the regions, but at most BATCH_REGIONS. */
    BATCH_REGIONS = 64,
    BATCH_PART = 8,
    /* A request joins the queue after this many losses, or this many refusals (see struct pressure). */
    LOSSES = 4,
    REFUSALS = 8,
    /* Others' unpins count as headway, and time in pin does not count at all. So refusals need a limit of their own. */
    MOST_REFUSALS = 256,
    /* An unpin that acquires may evict, and so unpin again. This bounds the recursion. */
    DEEPEST_CALLBACK = 4,
};

/* What one round of freeing has found. Across siblings, the greatest value counts. */
enum outlook {
    OUTLOOK_EMPTY,   /* nothing is pinned, so nothing can ever go */
    OUTLOOK_HELD,    /* nothing that would help can go until a lease ends */
    OUTLOOK_WAITING, /* something should go soon, but it is up to another thread */
    OUTLOOK_MOVING,  /* the round has achieved something, and another may too */
};

/* The queue. */

void waiters_init(struct waiters *waiters)
{
    pthread_mutex_init(&waiters->lock, NULL);
    TAILQ_INIT(&waiters->queue);
}

/* Under the queue's lock. The flag only affects fairness, so it needs no ordering. */
static void give_turn_to_first(struct pincache *cache)
{
    struct pressure *const first = TAILQ_FIRST(&cache->waiters.queue);

    quota_reserve(&cache->quota, first ? first->reservation : (struct amount){0});
    if (first)
        atomic_store_explicit(&first->my_turn, true, memory_order_relaxed);
}

static bool may_wait(const struct pressure *pressure)
{
    return !pressure->request->async && !callback_inside_any();
}

static void join_queue(struct pressure *pressure)
{
    struct pincache *const cache = pressure->cache;

    if (pressure->queued || !may_wait(pressure))
        return;
    pressure->queued = true;
    pressure->reservation = pressure->need;
    /* Nobody knows how much a full backend lacks, so all other misses are held back. */
    if (pressure->shortage != SHORT_OF_QUOTA)
        pressure->reservation.bytes = cache->quota.max_bytes[pressure->need.memory];
    pthread_mutex_lock(&cache->waiters.lock);
    TAILQ_INSERT_TAIL(&cache->waiters.queue, pressure, link);
    give_turn_to_first(cache);
    pthread_mutex_unlock(&cache->waiters.lock);
}

static void leave_queue(struct pressure *pressure)
{
    struct pincache *const cache = pressure->cache;

    if (!pressure->queued)
        return;
    pressure->queued = false;
    pthread_mutex_lock(&cache->waiters.lock);
    TAILQ_REMOVE(&cache->waiters.queue, pressure, link);
    atomic_store_explicit(&pressure->my_turn, false, memory_order_relaxed);
    give_turn_to_first(cache);
    pthread_mutex_unlock(&cache->waiters.lock);
}

/* Whether the request may take what is reserved: it is first, or is overdue, or is in a callback and cannot queue. */
static bool is_my_turn(const struct pressure *pressure)
{
    return pressure->was_short && (atomic_load_explicit(&pressure->my_turn, memory_order_relaxed) ||
                                   pressure->overdue || (!pressure->request->async && callback_inside_any()));
}

/* The deadline. */

static int64_t own_clock(const struct pressure *pressure)
{
    return clock_now() - pressure->backend_time;
}

static bool is_overdue(const struct pressure *pressure)
{
    const int64_t now = own_clock(pressure);

    return !pressure->request->async && (now - pressure->last_headway >= HEADWAY_LIMIT ||
                                         now - pressure->start >= TOTAL_LIMIT || pressure->refusals > MOST_REFUSALS);
}

/* Read the counts of unpins. Returns whether an unpin since the last reading could have relieved the shortage. */
static bool read_unpins(struct pressure *pressure)
{
    const uint64_t own = pressure->unpins, all = pressure->memlock_unpins;

    /* Pairs with count_unpin() in backend.c. */
    pressure->unpins = atomic_load_explicit(&pressure->cache->counts.unpins, memory_order_acquire);
    pressure->memlock_unpins = backend_memlock_unpins();
    return pressure->shortage == SHORT_OF_MEMLOCK ? pressure->memlock_unpins != all : pressure->unpins != own;
}

/* If there has been such an unpin, restart the deadline for headway and the back-off. */
static bool note_headway(struct pressure *pressure)
{
    if (!read_unpins(pressure))
        return false;
    pressure->last_headway = own_clock(pressure);
    pressure->wait = wait_for(FOREVER);
    return true;
}

bool pressure_pause(struct pressure *pressure)
{
    leave_queue(pressure);
    return may_wait(pressure) && !is_overdue(pressure) && wait_pause(&pressure->wait);
}

/* Attempts. */

void pressure_begin(struct pressure *pressure, struct pincache *cache, const struct request *request)
{
    pressure->cache = cache;
    pressure->request = request;
    pressure->need = cache_charge(cache, request_bytes(request), request_memory(request));
    pressure->shortage = SHORT_OF_NOTHING;
    pressure->unpins = pressure->memlock_unpins = 0;
    pressure->was_short = false;
}

static void set_shortage(struct pressure *pressure, enum shortage shortage)
{
    pressure->shortage = shortage;
    if (pressure->was_short)
        return;
    pressure->was_short = true;
    pressure->start = pressure->last_headway = clock_now();
    pressure->backend_time = pressure->lingers_until = pressure->next_poll = 0;
    pressure->wait = wait_for(FOREVER);
    pressure->overdue = pressure->queued = false;
    pressure->losses = pressure->refusals = 0;
    pressure->bytes_to_evict = 0;
    atomic_init(&pressure->my_turn, false);
}

bool pressure_charge(struct pressure *pressure)
{
    read_unpins(pressure);
    if (unlikely(!quota_charge(&pressure->cache->quota, pressure->need, is_my_turn(pressure)))) {
        set_shortage(pressure, SHORT_OF_QUOTA);
        pressure->losses++;
        return false;
    }
    if (unlikely(pressure->was_short))
        pressure_end(pressure);
    return true;
}

void pressure_refused(struct pressure *pressure, int error, int64_t pin_time)
{
    struct pincache *const cache = pressure->cache;
    const struct amount need = pressure->need;
    const bool host = need.memory == MEMORY_HOST;
    const bool memlock = host && error == -ENOMEM && cache->settings.backend.flags & PINCACHE_BACKEND_MEMLOCK;

    if (error != -ENOMEM && error != -EAGAIN)
        return;
    if (pressure->was_short)
        pressure->backend_time += pin_time;
    set_shortage(pressure, memlock ? SHORT_OF_MEMLOCK : SHORT_OF_BACKEND);
    if (host)
        atomic_store_explicit(&cache->quota.ceiling, total_read(&cache->quota.charged, MEMORY_HOST).bytes + need.bytes,
                              memory_order_relaxed);
    /* A poll is no new refusal. Were it to extend lingers_until, others' unpins could keep us polling for ever. */
    if (pressure->next_poll)
        return;
    pressure->refusals++;
    pressure->bytes_to_evict = MAX(need.bytes, 2 * MIN(pressure->bytes_to_evict, SIZE_MAX / 4));
    pressure->lingers_until = memlock && !pressure->request->tentative ? backend_lingers_until() : 0;
}

void pressure_end(struct pressure *pressure)
{
    pressure->shortage = SHORT_OF_NOTHING;
    leave_queue(pressure);
}

/* Freeing. */

static bool unpin_the_dead(struct pressure *pressure, struct pincache *cache)
{
    if (!reclaim_has_work(&cache->reclaim))
        return false;
    const int64_t start = clock_now();
    const bool any = reclaim_pass(cache, UINT_MAX) != 0;
    pressure->backend_time += clock_now() - start;
    return any;
}

/* Whether evicting or waiting in @cache could help, given what is @held. It may widen @wanted to any kind of memory. */
static bool could_help(const struct pressure *pressure, const struct pincache *cache, struct amount held,
                       struct amount *wanted)
{
    const struct quota *const quota = &cache->quota;
    const struct amount charged = total_read(&quota->charged, held.memory);

    if (pressure->shortage == SHORT_OF_QUOTA)
        return held.bytes <= quota->max_bytes[held.memory] - pressure->need.bytes && held.regions < quota->max_regions;
    if (charged.bytes > held.bytes)
        return true;
    /* Device memory is not charged to memlock, but any region may count against the backend's other limits. */
    wanted->memory = pressure->shortage == SHORT_OF_MEMLOCK ? held.memory : MEMORY_ANY;
    return wanted->memory == MEMORY_ANY && charged.regions > held.regions;
}

/* Each thread's share of the limit of @cache. While the backend is full, what leases keep pinned acts as the limit. */
static uint64_t fair_share(const struct pressure *pressure, struct pincache *cache, const struct held *held)
{
    const size_t threads = hazard_users(&cache->hazards) + (cache != pressure->cache);

    if (pressure->shortage == SHORT_OF_QUOTA)
        return quota_share(&cache->quota, threads);
    return (held->amount.bytes - held->pending) / MAX(threads, 1);
}

/* Unpin the dead of @cache. If there are none, evict a batch of idle regions that is worth at least @wanted. */
static enum outlook free_up(struct pressure *pressure, struct pincache *cache, struct amount wanted)
{
    if (callback_depth() > DEEPEST_CALLBACK || reclaim_is_stopping(&cache->reclaim))
        return OUTLOOK_WAITING;
    cache_settle(cache);
    if (unpin_the_dead(pressure, cache))
        return OUTLOOK_MOVING;

    const uint64_t regions = count_of(&cache->quota.charged.regions);
    wanted.regions = MAX(MIN(regions / BATCH_PART, BATCH_REGIONS), 1);
    const struct held held = held_lock(cache, pressure->need.memory);
    const bool hope = could_help(pressure, cache, held.amount, &wanted) ||
                      held_oversized(cache, &held, fair_share(pressure, cache, &held), pressure->overdue);
    const bool moved = hope && hand_evict(cache, held.hazards, wanted);
    reclaim_unlock(&cache->reclaim);

    if (moved)
        unpin_the_dead(pressure, cache);
    return moved ? OUTLOOK_MOVING : hope ? OUTLOOK_WAITING : regions ? OUTLOOK_HELD : OUTLOOK_EMPTY;
}

static bool quota_has_room(const struct pressure *pressure, bool my_turn)
{
    const struct amount lacks = quota_lacks(&pressure->cache->quota, pressure->need, my_turn);

    return !lacks.bytes && !lacks.regions;
}

static enum outlook free_quota(struct pressure *pressure)
{
    struct amount lacks = quota_lacks(&pressure->cache->quota, pressure->need, true);

    if (pressure->losses >= LOSSES)
        join_queue(pressure);
    /* If only another request's reservation is in the way, evicting would not help. Queue behind that request. */
    if (!lacks.bytes && !lacks.regions) {
        if (!quota_has_room(pressure, is_my_turn(pressure)))
            join_queue(pressure);
        return OUTLOOK_WAITING;
    }
    lacks.memory = lacks.bytes ? lacks.memory : MEMORY_ANY;
    return free_up(pressure, pressure->cache, lacks);
}

static enum outlook free_backend(struct pressure *pressure)
{
    struct pincache *const cache = pressure->cache;
    const bool last_chance = pressure->next_poll && own_clock(pressure) - pressure->start > LAST_LINGERING_EVICTION;
    const struct amount wanted = {pressure->need.memory, last_chance ? SIZE_MAX : pressure->bytes_to_evict, 0};
    struct sibling_cursor cursor = {0};

    if (pressure->refusals > REFUSALS)
        join_queue(pressure);
    enum outlook outlook = free_up(pressure, cache, wanted);
    /* Every sibling gives up regions in each round. If ours went first, the siblings' idle regions would never go. */
    while (pressure->shortage == SHORT_OF_MEMLOCK && list_next_sibling(cache, &cursor)) {
        const enum outlook sibling = free_up(pressure, cursor.sibling, wanted);

        outlook = MAX(outlook, sibling);
    }
    if (pressure->queued)
        two_phase_wait_for(&cache->reclaim.unpinning, UNPIN_WAIT);
    return cursor.any_closing ? MAX(outlook, OUTLOOK_WAITING) : outlook;
}

/* The request is out of time. It gets one last attempt, in which it may take what is reserved. */
static enum verdict give_up(struct pressure *pressure)
{
    if (pressure->overdue)
        return VERDICT_REFUSE;
    pressure->overdue = true;
    return VERDICT_RETRY;
}

/* While the kernel still charges for what has been unpinned, evicting more is useless. Ask the backend again later. */
static enum verdict poll_lingering(struct pressure *pressure)
{
    const int64_t now = clock_now();

    if (pressure->request->async && now < pressure->next_poll)
        return VERDICT_LATER;
    pressure->next_poll = now + LINGER_POLL;
    if (!pressure->request->async)
        clock_sleep(LINGER_POLL);
    pressure->last_headway = own_clock(pressure);
    return is_overdue(pressure) ? give_up(pressure) : VERDICT_RETRY;
}

/* Free and wait in rounds, until the quota has room or a full backend has seen an unpin. */
static enum verdict free_until_room(struct pressure *pressure)
{
    const bool quota = pressure->shortage == SHORT_OF_QUOTA, async = pressure->request->async;

    for (;;) {
        const enum outlook outlook = quota ? free_quota(pressure) : free_backend(pressure);
        const bool headway = note_headway(pressure);

        pressure->losses += headway;
        if (is_overdue(pressure))
            return give_up(pressure);
        if (quota ? quota_has_room(pressure, is_my_turn(pressure)) : headway)
            return VERDICT_RETRY;
        if (outlook == OUTLOOK_MOVING)
            continue;
        if (async && (quota || outlook != OUTLOOK_EMPTY))
            return VERDICT_LATER;
        if (outlook != OUTLOOK_WAITING || !may_wait(pressure))
            return VERDICT_REFUSE;
        WEAK_POINT("before-pressure-pause");
        wait_pause(&pressure->wait);
    }
}

enum verdict pressure_relieve(struct pressure *pressure)
{
    if (pressure->shortage == SHORT_OF_MEMLOCK && clock_now() < pressure->lingers_until)
        return poll_lingering(pressure);
    const enum verdict verdict = free_until_room(pressure);
    pressure->next_poll = 0;
    return verdict;
}

uint64_t pressure_unheld_bytes(struct pincache *cache)
{
    const uint64_t limit = cache->quota.max_bytes[MEMORY_HOST], held = held_lock(cache, MEMORY_HOST).amount.bytes;

    reclaim_unlock(&cache->reclaim);
    return limit - MIN(held, limit);
}
