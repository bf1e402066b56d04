/* The steps in a region's life that are counted: pin, death and unpin. */
#include "cache/cache.h"
#include "rcu/callback.h"

/* Under steady churn some unpin always happens meanwhile, so a request that can never fit must stop by count. */
enum { PIN_RETRIES = 8 };

static uint64_t charge_of(const struct pincache *cache, struct record *record)
{
    const struct interval range = record_interval(record);

    return (range.bound | cache->page_mask) - (range.base & ~cache->page_mask) + 1;
}

static void uncharge(struct pincache *cache, uint64_t bytes)
{
    count_up(&cache->counts.pinned_bytes, -bytes);
    count_up(&cache->counts.regions, (uint64_t)-1);
}

static int call_pin(struct pincache *cache, struct pincache_region *region)
{
    struct callback frame;

    region->handle = NULL;
    callback_enter(&frame, cache);
    const int result = cache->backend.pin(cache->backend.context, region);
    callback_leave(&frame);
    count_up(result ? &cache->counts.pin_failures : &cache->counts.pins, 1);
    /* libibverbs returns positive errnos in places, and a backend may pass one on. */
    return result > 0 ? -result : result;
}

int region_pin(struct pincache *cache, struct record *record)
{
    const uint64_t bytes = charge_of(cache, record);

    count_up(&cache->counts.pinned_bytes, bytes);
    count_up(&cache->counts.regions, 1);
    for (unsigned retries = 0;; retries++) {
        const uint64_t unpins = count_of(&cache->counts.unpins);
        const int error = call_pin(cache, &record->region);

        if (likely(!error))
            return 0;
        const bool full = (error == -ENOMEM || error == -EAGAIN) && retries < PIN_RETRIES;
        if (full)
            reclaim_make_room(cache);
        if (!full || count_of(&cache->counts.unpins) == unpins) {
            uncharge(cache, bytes);
            return error;
        }
    }
}

bool region_unpin(struct pincache *cache, struct record *record)
{
    struct callback frame;

    callback_enter(&frame, cache);
    const int error = cache->backend.unpin(cache->backend.context, &record->region);
    callback_leave(&frame);
    if (error) {
        count_up(&cache->counts.unpin_failures, 1);
        return false;
    }
    atomic_fetch_and_explicit(&record->state, ~RECORD_PINNED, memory_order_relaxed);
    uncharge(cache, charge_of(cache, record));
    count_up(&cache->counts.unpins, 1);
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
