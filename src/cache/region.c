#include "cache/region.h"

#include "cache/cache.h"
#include "cache/report.h"
#include "rcu/callback.h"

/* Under steady churn some unpin always happens meanwhile, so a request that can never fit must stop by count. */
enum { PIN_RETRIES = 256 };

/* libibverbs returns positive errnos in places, and a backend may pass one on. */
static int as_error(int result)
{
    return result > 0 ? -result : result;
}

int region_try_pin(struct pincache *cache, struct record *record)
{
    struct callback frame;

    record->region.handle = NULL;
    callback_enter(&frame, cache);
    const int error = as_error(cache->backend.pin(cache->backend.context, &record->region));
    callback_leave(&frame);
    count_up(error ? &cache->counts.pin_failures : &cache->counts.pins, 1);
    if (unlikely(cache->settings.log == LOG_LEVEL_DEBUG))
        report_call(cache, "pin", &record->region, error);
    return error;
}

int region_pin(struct pincache *cache, struct record *record)
{
    uint64_t wanted = region_charge(cache, record);

    for (unsigned retries = 0;; retries++) {
        const uint64_t unpins = room_unpins(cache);
        const int error = region_try_pin(cache, record);

        if (likely(error != -ENOMEM && error != -EAGAIN))
            return error;
        const bool memlock = error == -ENOMEM && cache->backend.flags & PINCACHE_BACKEND_MEMLOCK;
        if (retries == PIN_RETRIES || !room_relieve(cache, wanted, memlock, unpins)) {
            report_backend_full(cache, region_charge(cache, record), error);
            return error;
        }
        /* The backend does not say how much it lacks. */
        wanted = wanted < UINT64_MAX / 2 ? 2 * wanted : wanted;
    }
}

bool region_unpin(struct pincache *cache, struct record *record)
{
    struct callback frame;

    callback_enter(&frame, cache);
    const int error = as_error(cache->backend.unpin(cache->backend.context, &record->region));
    callback_leave(&frame);
    if (unlikely(cache->settings.log == LOG_LEVEL_DEBUG))
        report_call(cache, "unpin", &record->region, error);
    if (error) {
        atomic_fetch_or_explicit(&record->state, RECORD_STUCK, memory_order_relaxed);
        count_up(&cache->counts.unpin_failures, 1);
        report_unpin_failure(cache, &record->region, error);
        return false;
    }
    room_give_back(cache, (struct amount){region_charge(cache, record), 1});
    room_count_unpin(cache);
    /* Pairs with state_of() in census.c: a census that no longer meets this region finds its unpin counted. */
    atomic_fetch_and_explicit(&record->state, ~RECORD_PINNED, memory_order_release);
    return true;
}

bool region_kill(struct pincache *cache, struct record *record, uint64_t when)
{
    uint64_t state = atomic_load_explicit(&record->state, memory_order_relaxed);

    do {
        if (!(state & when))
            return false;
        /* Pairs with go_live() in miss.c: the pin and the first lease come before whatever reclaim does. */
    } while (!atomic_compare_exchange_weak_explicit(&record->state, &state, state & ~RECORD_ALIVE, memory_order_acq_rel,
                                                    memory_order_relaxed));
    if (state & RECORD_LIVE)
        reclaim_enqueue(cache, record);
    return true;
}
