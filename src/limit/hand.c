#include "limit/hand.h"

#include "cache/cache.h"

/* Two laps give second chances. The last ignores hits, so that other threads' hits cannot keep the hand going. */
enum { LAPS = 3 };

struct eviction {
    struct pincache *cache;
    const struct hazard_set *hazards;
    struct amount wanted, found;
    bool spare;      /* whether a region that was hit gets a second chance */
    bool any_spared; /* in this lap */
    bool any_parked;
};

static bool satisfied(const struct eviction *eviction)
{
    return eviction->found.bytes >= eviction->wanted.bytes && eviction->found.regions >= eviction->wanted.regions;
}

static bool belongs_in_queue(uint64_t state)
{
    return (state & (RECORD_LIVE | RECORD_PARKED)) == RECORD_LIVE;
}

/* Take @record out of the queue, unless another thread has just made it live and not parked again. */
static void drop(struct hand *hand, struct record *record)
{
    /* Both pair with hand_add(), whose thread may have seen the record still in the queue. */
    atomic_store_explicit(&record->in_hand, false, memory_order_seq_cst);
    if (belongs_in_queue(record_state_in_order(record)))
        hand_add(hand, record);
}

/* If the region was leased just after the scan, it still dies, but reclaim waits for that lease before it unpins. */
static void evict(struct eviction *eviction, struct record *record)
{
    WEAK_POINT("before-evict-kill");
    if (reclaim_kill(eviction->cache, record, RECORD_LIVE, CAUSE_EVICTED)) {
        eviction->found.bytes += record_charge(record).bytes;
        eviction->found.regions++;
    }
    /* Pairs with hand_add(). Unlike drop(), this needs no second look: the record cannot be reused under our lock. */
    atomic_store_explicit(&record->in_hand, false, memory_order_release);
}

/* Look at the record under the hand. Returns whether it goes to the back of the queue. */
static bool visit(struct eviction *eviction, struct record *record)
{
    const uint64_t state = record_state(record);

    if (!belongs_in_queue(state)) {
        drop(&eviction->cache->hand, record);
        return false;
    }
    if (hazard_set_has(eviction->hazards, record))
        return true;
    WEAK_POINT("before-park");
    if (record_leases(state) && reclaim_park(eviction->cache, record, RECORD_LIVE)) {
        eviction->any_parked = true;
        drop(&eviction->cache->hand, record);
        return false;
    }
    if (eviction->wanted.memory != MEMORY_ANY && eviction->wanted.memory != record_memory(record))
        return true;
    if (eviction->spare && state & RECORD_REFERENCED) {
        record_use_second_chance(record);
        eviction->any_spared = true;
        return true;
    }
    evict(eviction, record);
    return false;
}

bool hand_evict(struct pincache *cache, const struct hazard_set *hazards, struct amount wanted)
{
    struct eviction eviction = {.cache = cache, .hazards = hazards, .wanted = wanted, .any_spared = true};
    struct queue *const queue = &cache->hand.queue;

    for (unsigned laps = wanted.bytes == SIZE_MAX ? 1 : LAPS; laps && eviction.any_spared; laps--) {
        eviction.spare = laps > 1;
        eviction.any_spared = false;
        for (size_t left = queue->length; left && !satisfied(&eviction); left--) {
            struct record *const record = CONTAINER_OF(queue_pop(queue), struct record, hand);

            if (visit(&eviction, record))
                queue_push(queue, &record->hand);
        }
    }
    count_up(&cache->counts.evictions, eviction.found.regions);
    return eviction.found.regions || eviction.any_parked;
}

bool hand_is_done_with(const void *record)
{
    /* Pairs with drop() and evict(), which come after the hand's last use of the record's link. */
    return !atomic_load_explicit(&((const struct record *)record)->in_hand, memory_order_acquire);
}
