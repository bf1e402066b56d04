#include "limit/held.h"

#include "cache/cache.h"

/* The state of the record at @place in @hazards, if there is one that is charged and not parked. Otherwise 0. */
static uint64_t state_at(const struct hazard_set *hazards, size_t place)
{
    const uint64_t state = hazards->object[place] ? record_state(hazards->object[place]) : 0;

    return (state & (RECORD_CHARGED | RECORD_PARKED)) == RECORD_CHARGED ? state : 0;
}

static void count_hazards(struct held *held)
{
    const struct srcu_reader reader = srcu_read_lock();

    for (size_t place = 0; held->hazards->count && place < held->hazards->capacity; place++) {
        const uint64_t state = state_at(held->hazards, place);

        if (!state)
            continue;
        const struct amount charge = record_charge(held->hazards->object[place]);
        const uint64_t bytes = charge.memory == held->amount.memory ? charge.bytes : 0;
        held->amount.regions++;
        held->amount.bytes += bytes;
        held->pending += state & RECORD_PENDING ? bytes : 0;
        held->any_merged |= (state & RECORD_MERGED) != 0;
    }
    srcu_read_unlock(reader);
}

struct held held_lock(struct pincache *cache, enum memory memory)
{
    struct quota *const quota = &cache->quota;
    const struct amount before = total_read(&quota->ever_held, memory);
    struct held held = {.amount.memory = memory, .hazards = reclaim_lock(cache)};

    count_hazards(&held);
    WEAK_POINT("between-hazards-and-parked");
    const struct amount parked = quota_held_since(quota, before);
    held.amount.bytes += parked.bytes;
    held.amount.regions += parked.regions;
    held.any_parked = parked.regions != 0;
    return held;
}

bool held_oversized(struct pincache *cache, const struct held *held, uint64_t share, bool give_up)
{
    const struct srcu_reader reader = srcu_read_lock();
    bool any = held->any_parked && count_of(&cache->quota.longest_merged) > share;

    for (size_t place = 0; held->any_merged && place < held->hazards->capacity; place++) {
        struct record *const record = held->hazards->object[place];

        if (!(state_at(held->hazards, place) & RECORD_MERGED) || record->region.length <= share ||
            hazard_block_has(hazard_block(&cache->hazards), record))
            continue;
        any = true;
        if (give_up)
            record_forget_merge(record);
        else if (reclaim_kill(cache, record, RECORD_ALIVE, CAUSE_EVICTED))
            reclaim_announce(&cache->reclaim);
    }
    srcu_read_unlock(reader);
    if (give_up)
        atomic_store_explicit(&cache->quota.longest_merged, 0, memory_order_relaxed);
    return any && !give_up;
}
