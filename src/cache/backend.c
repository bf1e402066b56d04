#include "cache/backend.h"

#include "base/callback.h"
#include "base/clock.h"
#include "base/sanitizer.h"
#include "cache/cache.h"

#define LINGER_TIME (2 * SECOND)

static _Atomic uint64_t memlock_unpins;
static _Atomic int64_t lingers_until;

/* libibverbs returns positive errnos in places, and a backend may pass one on. */
static int as_error(int result)
{
    return result > 0 ? -result : result;
}

static const char *why_pinned(const struct record *record)
{
    if (record->kind == KIND_ONCE)
        return "for one use";
    return record_state(record) & RECORD_MERGED ? "a miss, merged with its neighbours" : "a miss";
}

static const char *why_unpinned(const struct record *record)
{
    static const char *const texts[] = {
        [CAUSE_ONE_USE] = "its one use has ended",
        [CAUSE_INVALIDATED] = "invalidated by the program",
        [CAUSE_PAGES_LOST] = "invalidated, as its memory was unmapped or discarded",
        [CAUSE_BLOCK_FREED] = "invalidated, as its memory was freed",
        [CAUSE_RETAGGED] = "invalidated, as its address came back with another tag",
        [CAUSE_REDUNDANT] = "another region covers it",
        [CAUSE_EVICTED] = "evicted",
        [CAUSE_EXPIRED] = "expired, as it was idle for too long",
        [CAUSE_REVOKED] = "revoked",
        [CAUSE_CLOSED] = "the cache is closing",
    };

    return texts[record_cause(record_state(record))];
}

int backend_pin(struct pincache *cache, struct record *record, uint64_t *ticks)
{
    const struct pincache_backend *const backend = &cache->settings.backend;
    const uint64_t start = clock_ticks();
    struct callback frame;

    /* Pairs with backend_unpin(): the unpin that made the room comes before the pin that fills it. */
    tsan_acquire(&cache->quota);
    /* Pairs with the release below, by a pin that failed before this record was reused. */
    tsan_acquire(&record->region);
    callback_enter(&frame, cache);
    const int error = as_error(backend->pin(backend->context, &record->region));
    record->key = !error && backend->key ? backend->key(backend->context, &record->region) : 0;
    callback_leave(&frame);
    /* Pairs with search() and backend_unpin(). */
    tsan_release(&record->region);

    /* A thread that has moved to another socket may find the counter behind. */
    const uint64_t end = clock_ticks(), took = MAX(end, start) - start;
    *ticks += took;
    count_up(&cache->counts.pin_ticks, took);
    count_up(error ? &cache->counts.pin_failures : &cache->counts.pins, 1);
    if (likely(!error)) {
        count_up(&cache->counts.total_pinned_bytes, record_charge(record).bytes);
        count_raise_to(&cache->counts.peak_pinned_bytes, count_of(&cache->quota.charged.bytes[MEMORY_HOST]));
    }
    if (unlikely(messages_debug(&cache->messages)))
        debug_call(&cache->messages, "pin", &record->region, why_pinned(record), error);
    return error;
}

static void count_unpin(struct pincache *cache, const struct record *record)
{
    const uint64_t flags = record->device ? 0 : cache->settings.backend.flags;

    if (flags & PINCACHE_BACKEND_LINGERS)
        atomic_store_explicit(&lingers_until, clock_now() + LINGER_TIME, memory_order_relaxed);
    /* Both pair with read_unpins() in limit/pressure.c: a request that sees an unpin counted also finds its room. */
    atomic_fetch_add_explicit(&cache->counts.unpins, 1, memory_order_release);
    if (flags & PINCACHE_BACKEND_MEMLOCK)
        atomic_fetch_add_explicit(&memlock_unpins, 1, memory_order_release);
}

/* A region that will not unpin counts as held, so that no request waits for its room. */
static void set_stuck(struct pincache *cache, struct record *record, bool stuck)
{
    if (likely(record->stuck == stuck))
        return;
    record->stuck = stuck;
    count_up(&cache->reclaim.stuck, stuck ? 1 : UINT64_MAX);
    if (stuck)
        quota_hold(&cache->quota, record_charge(record), false);
    else
        quota_let_go(&cache->quota, record_charge(record));
}

int backend_unpin(struct pincache *cache, struct record *record)
{
    const struct pincache_backend *const backend = &cache->settings.backend;
    const struct amount charge = record_charge(record);
    struct callback frame;

    /* These pair with backend_pin(), and with each release. */
    tsan_acquire(&record->region);
    tsan_acquire(record);
    callback_enter(&frame, cache);
    const int error = as_error(backend->unpin(backend->context, &record->region));
    callback_leave(&frame);
    /* These pair with the next try of this unpin, with backend_pin(), and with the threads that wait for unpins. */
    tsan_release(record);
    tsan_release(&cache->quota);

    if (unlikely(messages_debug(&cache->messages)))
        debug_call(&cache->messages, "unpin", &record->region, why_unpinned(record), error);
    if (unlikely(error)) {
        set_stuck(cache, record, true);
        count_up(&cache->counts.unpin_failures, 1);
        warn_unpin_failed(&cache->messages, &record->region, error);
        return error;
    }
    set_stuck(cache, record, false);
    unwatch_hull(record);
    record_uncharge(record);
    /* The count comes first, so that a request which sees the charge gone also sees the unpin counted. */
    count_unpin(cache, record);
    quota_uncharge(&cache->quota, charge);
    return 0;
}

uint64_t backend_memlock_unpins(void)
{
    /* Pairs with count_unpin(). */
    return atomic_load_explicit(&memlock_unpins, memory_order_acquire);
}

int64_t backend_lingers_until(void)
{
    return atomic_load_explicit(&lingers_until, memory_order_relaxed);
}
