/*
 * Eviction: CLOCK, with the hand going round the tree in order of address, so that a batch shares its tree nodes.
 *
 * A region outlives one visit of the hand for being fresh, and one for having been hit since the last. The first stands
 * in for CLOCK's rule that a newcomer goes in behind the hand: without it, rising addresses would lead the hand along,
 * and only the newest would ever go.
 */
#include "cache/evict.h"

#include <limits.h>

#include "base/callback.h"
#include "cache/cache.h"
#include "cache/region.h"
#include "rcu/read.h"
#include "tree/walk.h"

/* The rest of the hand's lap, one for each reprieve, and one that takes no notice of hits made meanwhile. */
enum { LAPS = 4, CANDIDATES = 256 };

struct hunt {
    struct pincache *cache;
    struct amount wanted, found; /* found counts the candidates, until they prove to be leased */
    size_t count;
    struct record *candidates[CANDIDATES];
};

static bool satisfied(const struct hunt *hunt)
{
    return hunt->found.bytes >= hunt->wanted.bytes && hunt->found.regions >= hunt->wanted.regions;
}

/* Kill the candidates that nobody leases. One that is leased just then dies too, and is unpinned after its lease. */
static void strike(struct hunt *hunt)
{
    struct pincache *const cache = hunt->cache;
    bool leased[CANDIDATES];
    uint64_t killed = 0;

    slots_scan(&cache->slots, hunt->candidates, hunt->count, leased);
    WEAK_POINT("before-evict-kill");
    for (size_t i = 0; i < hunt->count; i++) {
        if (!leased[i] && region_kill(cache, hunt->candidates[i], RECORD_LIVE)) {
            killed++;
        } else {
            hunt->found.bytes -= region_charge(cache, hunt->candidates[i]);
            hunt->found.regions--;
        }
    }
    count_up(&cache->counts.evictions, killed);
    hunt->count = 0;
}

/* Whether the hand stops at @record. If not, the record loses one reprieve. */
static bool is_due(struct record *record, bool spare)
{
    /* Pairs with go_live() in miss.c. */
    const uint64_t state = atomic_load_explicit(&record->state, memory_order_acquire);
    const uint64_t reprieve = state & RECORD_FRESH ? RECORD_FRESH : state & RECORD_REFERENCED;

    if (!(state & RECORD_LIVE))
        return false;
    if (spare && reprieve)
        atomic_fetch_and_explicit(&record->state, ~reprieve, memory_order_relaxed);
    return !spare || !reprieve;
}

/* Move the hand from @hand towards the end of the address space. Returns where it goes on, which is 0 at the end. */
static uintptr_t lap(struct hunt *hunt, uintptr_t hand, bool spare)
{
    struct walk walk;

    const struct srcu_reader guest = srcu_read_lock();
    walk_overlapping(&walk, tree_root(&hunt->cache->tree), hand, UINTPTR_MAX);
    while (!satisfied(hunt) && walk_next(&walk)) {
        if (walk.at.base < hand || !is_due(walk.at.value, spare))
            continue;
        hunt->candidates[hunt->count++] = walk.at.value;
        hunt->found.bytes += region_charge(hunt->cache, walk.at.value);
        hunt->found.regions++;
        if (hunt->count == CANDIDATES || satisfied(hunt))
            strike(hunt);
    }
    if (hunt->count)
        strike(hunt);
    srcu_read_unlock(guest);
    return satisfied(hunt) ? walk.at.base + 1 : 0;
}

bool evict_idle(struct pincache *cache, struct amount wanted)
{
    struct hunt hunt;
    unsigned ticket;

    hunt.cache = cache;
    hunt.wanted = wanted;
    hunt.found = (struct amount){0};
    hunt.count = 0;
    if (satisfied(&hunt) || !reclaim_enter(cache, &cache->reclaim.unpinning, &ticket))
        return false;
    /* Threads that evict at once may put the hand back, which costs a region a reprieve and no more. */
    const bool all = wanted.bytes >= count_of(&cache->room.bytes);
    uintptr_t hand = all ? 0 : atomic_load_explicit(&cache->room.hand, memory_order_relaxed);
    for (unsigned laps = all ? 1 : LAPS; laps && !satisfied(&hunt); laps--)
        hand = lap(&hunt, hand, laps > 1);
    atomic_store_explicit(&cache->room.hand, hand, memory_order_relaxed);
    two_phase_leave(&cache->reclaim.unpinning, ticket);
    return hunt.found.regions != 0;
}

static void evict(struct pincache *cache, size_t bytes)
{
    unsigned ticket;

    if (!reclaim_enter(cache, &cache->reclaim.unpinning, &ticket))
        return;
    cache_settle(cache);
    evict_idle(cache, (struct amount){.bytes = bytes});
    waker_acknowledge(&cache->reclaim.waker);
    reclaim_pass(cache);
    two_phase_leave(&cache->reclaim.unpinning, ticket);
    if (!callback_inside_any())
        two_phase_wait(&cache->reclaim.unpinning);
}

int pincache_evict(struct pincache *cache, size_t bytes)
{
    const int error = cache_check(cache);

    if (error)
        return error;
    const uint64_t before = count_of(&cache->counts.unpins);
    evict(cache, bytes);
    const uint64_t unpinned = count_of(&cache->counts.unpins) - before;
    return unpinned < INT_MAX ? (int)unpinned : INT_MAX;
}

int pincache_flush(struct pincache *cache)
{
    const int error = cache_check(cache);

    if (error)
        return error;
    const uint64_t failures = count_of(&cache->counts.unpin_failures);
    evict(cache, SIZE_MAX);
    return count_of(&cache->counts.unpin_failures) == failures ? 0 : -EIO;
}
