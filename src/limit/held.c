#include "limit/held.h"

#include "cache/cache.h"

/* Count the records in held->hazards that are not parked. If @give_up, none of them is oversized from now on. */
static void count_hazards(struct pincache *cache, struct held *held, uint64_t share, bool give_up)
{
    const struct srcu_reader reader = srcu_read_lock();

    for (size_t i = 0; i < held->hazards->capacity; i++) {
        struct record *const record = held->hazards->object[i];
        const uint64_t state = record ? record_state(record) : 0;

        if ((state & (RECORD_CHARGED | RECORD_PARKED)) != RECORD_CHARGED)
            continue;
        held->amount.regions++;
        if (record_memory(record) == held->amount.memory)
            held->amount.bytes += record_charge(record).bytes;

        if (!(state & RECORD_MERGED) || record->region.length <= share ||
            hazard_block_has(hazard_block(&cache->hazards), record))
            continue;
        held->oversized = true;
        if (give_up)
            record_forget_merge(record);
        else if (reclaim_kill(cache, record, RECORD_ALIVE, CAUSE_EVICTED))
            reclaim_announce(&cache->reclaim);
    }
    srcu_read_unlock(reader);
}

struct held held_lock(struct pincache *cache, enum memory memory)
{
    struct quota *const quota = &cache->quota;
    const struct amount before = total_read(&quota->ever_held, memory);
    const uint64_t share = cache_share(cache);
    struct held held = {.amount.memory = memory, .hazards = reclaim_lock(cache)};

    count_hazards(cache, &held, share, false);
    WEAK_POINT("between-hazards-and-parked");
    const struct amount parked = quota_held_since(quota, before);
    held.amount.bytes += parked.bytes;
    held.amount.regions += parked.regions;
    held.oversized |= parked.regions && count_of(&quota->longest_merged) > share;
    return held;
}

void held_give_up(struct pincache *cache)
{
    struct held held = {.hazards = reclaim_lock(cache)};

    count_hazards(cache, &held, cache_share(cache), true);
    atomic_store_explicit(&cache->quota.longest_merged, 0, memory_order_relaxed);
    reclaim_unlock(&cache->reclaim);
}
