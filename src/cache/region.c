#include "cache/region.h"

#include "base/callback.h"
#include "base/clock.h"
#include "cache/cache.h"
#include "cache/report.h"

enum {
    /* A request that is refused this often is losing the room that it makes, or is large. */
    CLAIM_AFTER = 8,
    /* Siblings may always be unpinning something meanwhile, so a request that can never fit must stop by count. */
    PIN_RETRIES = 256,
};

#define LINGER_POLL (20 * MILLISECOND)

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

static bool is_full(int error)
{
    return error == -ENOMEM || error == -EAGAIN;
}

static bool lacks_memlock(const struct pincache *cache, int error)
{
    return error == -ENOMEM && cache->backend.flags & PINCACHE_BACKEND_MEMLOCK;
}

/* The last pin failed with @error. Evicting more would be of no use while what has been unpinned is still charged. */
static int outwait_lingering(struct pincache *cache, struct record *record, int error)
{
    /* Read once: other threads' unpins must not keep a request that can never fit waiting for ever. */
    for (const int64_t end = room_lingers_until(); lacks_memlock(cache, error) && clock_now() < end;) {
        clock_sleep(LINGER_POLL);
        error = region_try_pin(cache, record);
    }
    return error;
}

static NOINLINE int pin_when_full(struct pincache *cache, struct record *record, int error, uint64_t unpins)
{
    uint64_t wanted = region_charge(cache, record);
    bool claimed = false;

    for (unsigned retries = 0; retries < PIN_RETRIES; retries++) {
        error = outwait_lingering(cache, record, error);
        claimed = claimed || (retries >= CLAIM_AFTER && room_claim_all(cache));
        if (!is_full(error) || !room_relieve(cache, wanted, lacks_memlock(cache, error), unpins))
            break;
        /* The backend does not say how much it lacks. */
        wanted = wanted < UINT64_MAX / 2 ? 2 * wanted : wanted;
        unpins = room_unpins(cache);
        error = region_try_pin(cache, record);
    }
    if (claimed)
        room_unclaim_all(cache);
    if (is_full(error))
        report_backend_full(cache, region_charge(cache, record), error);
    return error;
}

int region_pin(struct pincache *cache, struct record *record)
{
    const uint64_t unpins = room_unpins(cache);
    const int error = region_try_pin(cache, record);

    return unlikely(is_full(error)) ? pin_when_full(cache, record, error, unpins) : error;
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
    room_unpinned(cache, region_charge(cache, record));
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
