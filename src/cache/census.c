/*
 * A census tells a request that finds no room whether waiting could help.
 *
 * Leases come and go while it counts, and a thread that is seen on two regions in turn must not count twice, or a
 * request would fail that has room. So a region is held only if one pass over the slots finds it, or if its count
 * stayed above zero from before that pass until after it. All that is not shown to be held is loose.
 */
#include "cache/census.h"

#include "cache/cache.h"
#include "cache/region.h"
#include "rcu/read.h"

static uint64_t state_of(const struct record *record)
{
    /* Pairs with new_record() in publish.c, whose region may then be read until the read section ends. */
    return atomic_load_explicit(&record->state, memory_order_acquire);
}

static void mark_counted(struct pincache *cache)
{
    struct slab_cursor cursor = slab_walk(&cache->tree.arena.items);

    for (struct record *record; (record = slab_next(&cursor));) {
        uint64_t state = state_of(record);

        /* Acquire, so that the slots are read afterwards. record_add_lease() undoes it if the count passes zero. */
        while (record_leases(state) &&
               !atomic_compare_exchange_weak_explicit(&record->state, &state, state | RECORD_COUNTED,
                                                      memory_order_acquire, memory_order_relaxed))
            continue;
    }
}

static bool is_held(uint64_t state)
{
    return state & (RECORD_SLOTTED | RECORD_STUCK) || (state & RECORD_COUNTED && record_leases(state));
}

/* Another thread may hold more than it asked for, and more than its share. That is our doing, and no reason to fail. */
static bool is_oversized(struct pincache *cache, const struct record *record, uint64_t state, size_t share)
{
    return state & RECORD_MERGED && !(state & RECORD_STUCK) && record->region.length > share &&
           !block_holds(slots_mine(&cache->slots), record);
}

struct census census_take(struct pincache *cache, bool await_merged)
{
    const size_t share = room_share(cache);
    struct census census = {0};
    bool killed = false;

    const struct srcu_reader guest = srcu_read_lock();
    /* The lock keeps the marks to one census at a time. */
    pthread_mutex_lock(&cache->reclaim.lock);
    mark_counted(cache);
    slots_mark(&cache->slots, RECORD_SLOTTED);

    struct slab_cursor cursor = slab_walk(&cache->tree.arena.items);
    for (struct record *record; (record = slab_next(&cursor));) {
        const uint64_t state = state_of(record);
        const uint64_t spent = RECORD_COUNTED | RECORD_SLOTTED | (await_merged ? 0 : RECORD_MERGED);

        if (state & spent)
            atomic_fetch_and_explicit(&record->state, ~spent, memory_order_relaxed);
        if (!(state & (RECORD_PINNING | RECORD_PINNED)))
            continue;
        const bool oversized = is_oversized(cache, record, state, share);
        killed |= oversized && region_kill(cache, record, RECORD_ALIVE);
        if (is_held(state) && !oversized) {
            census.held.bytes += region_charge(cache, record);
            census.held.regions++;
        } else {
            census.any_loose = true;
        }
    }
    pthread_mutex_unlock(&cache->reclaim.lock);
    srcu_read_unlock(guest);
    if (killed)
        reclaim_announce(cache);
    return census;
}
