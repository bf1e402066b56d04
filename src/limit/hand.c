#include "limit/hand.h"

#include "cache/cache.h"

/* A lap that spares the regions that were hit, one that finds them again, and one that takes no notice of hits. */
enum { LAPS = 3 };

struct hunt {
    struct pincache *cache;
    const struct hazard_set *hazards;
    struct amount wanted, found;
    bool spare;                  /* whether a region that was hit gets a second chance */
    bool any_spared, any_parked; /* in this lap; in all laps */
};

static bool satisfied(const struct hunt *hunt)
{
    return hunt->found.bytes >= hunt->wanted.bytes && hunt->found.regions >= hunt->wanted.regions;
}

static bool belongs_in_queue(uint64_t state)
{
    return (state & (RECORD_LIVE | RECORD_PARKED)) == RECORD_LIVE;
}

static void drop(struct hand *hand, struct record *record)
{
    /* Both pair with hand_add(), whose thread may have seen the record still in the queue. */
    atomic_store_explicit(&record->in_hand, false, memory_order_seq_cst);
    if (belongs_in_queue(record_state_in_order(record)))
        hand_add(hand, record);
}

/* A region that is leased just after the scan dies all the same, and is unpinned after that lease. */
static void evict(struct hunt *hunt, struct record *record)
{
    WEAK_POINT("before-evict-kill");
    if (reclaim_kill(hunt->cache, record, RECORD_LIVE, CAUSE_EVICTED)) {
        hunt->found.bytes += record_charge(record).bytes;
        hunt->found.regions++;
    }
    /* Pairs with hand_add(). No check need follow, as the record cannot be reused while we have the lock. */
    atomic_store_explicit(&record->in_hand, false, memory_order_release);
}

/* Look at the record under the hand. Returns whether it goes to the back of the queue. */
static bool visit(struct hunt *hunt, struct record *record)
{
    const uint64_t state = record_state(record);

    if (!belongs_in_queue(state)) {
        drop(&hunt->cache->hand, record);
        return false;
    }
    if (hazard_set_has(hunt->hazards, record))
        return true;
    WEAK_POINT("before-park");
    if (record_leases(state) && reclaim_park(hunt->cache, record, RECORD_LIVE)) {
        hunt->any_parked = true;
        drop(&hunt->cache->hand, record);
        return false;
    }
    if (hunt->wanted.memory != MEMORY_ANY && hunt->wanted.memory != record_memory(record))
        return true;
    if (hunt->spare && state & RECORD_REFERENCED) {
        record_use_second_chance(record);
        hunt->any_spared = true;
        return true;
    }
    evict(hunt, record);
    return false;
}

bool hand_evict(struct pincache *cache, const struct hazard_set *hazards, struct amount wanted)
{
    struct hunt hunt = {.cache = cache, .hazards = hazards, .wanted = wanted, .any_spared = true};
    struct queue *const queue = &cache->hand.queue;

    for (unsigned laps = wanted.bytes == SIZE_MAX ? 1 : LAPS; laps && hunt.any_spared; laps--) {
        hunt.spare = laps > 1;
        hunt.any_spared = false;
        for (size_t left = queue->length; left && !satisfied(&hunt); left--) {
            struct record *const record = CONTAINER_OF(queue_pop(queue), struct record, hand);

            if (visit(&hunt, record))
                queue_push(queue, &record->hand);
        }
    }
    count_up(&cache->counts.evictions, hunt.found.regions);
    return hunt.found.regions || hunt.any_parked;
}

bool hand_is_done_with(const void *record)
{
    /* Pairs with drop() and evict(), which come after the hand's last use of the record's link. */
    return !atomic_load_explicit(&((const struct record *)record)->in_hand, memory_order_acquire);
}
