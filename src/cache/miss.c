/*
 * A miss: reserve room, publish a pending record, take the lease, start watching, pin, and go live.
 *
 * The record is in the tree before the pin begins, so an invalidation at any moment finds it. Then the caller keeps its
 * lease and nobody else gets one. Nobody waits for a pending record, as that would be a lock held across pin: racing
 * misses both pin, and one of the two regions is retired afterwards.
 */
#include "cache/miss.h"

#include "cache/cache.h"
#include "cache/lease.h"
#include "cache/publish.h"
#include "cache/region.h"
#include "cache/report.h"
#include "rcu/read.h"
#include "tree/walk.h"

/* The address belongs to a new allocation, so the regions of any other are stale. */
static void kill_other_tags(struct pincache *cache, const struct request *request)
{
    uint64_t killed = 0;
    struct walk walk;

    const struct srcu_reader guest = srcu_read_lock();
    walk_overlapping(&walk, tree_root(&cache->tree), request->addr, request->addr + (request->length - 1));
    while (walk_next(&walk)) {
        struct record *const other = walk.at.value;

        if (other->region.tag && other->region.tag != request->tag)
            killed += region_kill(cache, other, RECORD_ALIVE);
    }
    srcu_read_unlock(guest);
    if (killed) {
        count_up(&cache->counts.invalidations, killed);
        reclaim_announce(cache);
    }
}

/* On success the request's own bytes are charged, until a region takes the charge over or the miss fails. */
static int prepare(struct pincache *cache, const struct request *request, struct amount *charge)
{
    if (unlikely(cache->closed))
        return -ESHUTDOWN;
    if (request->tag)
        kill_other_tags(cache, request);
    slots_note_user(&cache->slots);
    reclaim_help(cache);
    *charge = (struct amount){range_charge(cache, range_of(cache, request, 0)), 1};
    return room_reserve(cache, charge->bytes);
}

static int pin_once(struct pincache *cache, const struct request *request, struct pincache_lease **lease)
{
    const bool eager = request->flags & PINCACHE_UNCACHED || cache->settings.reclaim == PINCACHE_RECLAIM_THREAD;
    struct record *const record = publish_once(cache, request, eager);

    if (!record)
        return report_no_memory(cache);

    const int error = region_pin(cache, record);
    if (error) {
        atomic_store_explicit(&record->state, RECORD_ONCE, memory_order_relaxed);
        reclaim_now(cache, record);
        return error;
    }
    atomic_fetch_xor_explicit(&record->state, RECORD_PINNING | RECORD_PINNED, memory_order_relaxed);
    *lease = lease_of_count(record);
    return 0;
}

/* Nothing unpins a pending record, so its first lease needs no check. */
static struct pincache_lease *first_lease(struct pincache *cache, struct record *record)
{
    struct lease_slot *const slot = slots_find_empty(&cache->slots);

    if (slot) {
        slot_fill(slot, record, false);
        return lease_of_slot(slot);
    }
    atomic_fetch_add_explicit(&record->state, RECORD_LEASE, memory_order_relaxed);
    return lease_of_count(record);
}

static void abandon(struct pincache *cache, struct record *record, struct pincache_lease *lease)
{
    atomic_fetch_and_explicit(&record->state, ~(RECORD_PENDING | RECORD_PINNING), memory_order_relaxed);
    lease_end(lease);
    reclaim_now(cache, record);
}

/* Returns false if the record was invalidated while it was pending. */
static bool go_live(struct record *record)
{
    uint64_t state = atomic_load_explicit(&record->state, memory_order_relaxed), next;

    do {
        next = (state & RECORD_PENDING ? state ^ RECORD_ALIVE : state) ^ (RECORD_PINNING | RECORD_PINNED);
        /* Releases the region to slot_fill(), take_count() and region_kill(). seq_cst for merge_retire(). */
    } while (!atomic_compare_exchange_weak_explicit(&record->state, &state, next, memory_order_seq_cst,
                                                    memory_order_relaxed));
    return next & RECORD_LIVE;
}

/* The flags of a cached record for @request, or RECORD_ONCE if it cannot be cached. */
static uint64_t kind_of(const struct pincache *cache, const struct request *request)
{
    if (request->tag)
        return RECORD_TAGGED;
    if (request->flags & PINCACHE_STABLE)
        return RECORD_STABLE;
    if (cache->settings.monitor == PINCACHE_MONITOR_OFF)
        return RECORD_ONCE;
    return cache->settings.monitor == PINCACHE_MONITOR_KERNEL ? RECORD_WATCHED : 0;
}

/* What pin_cached() returns besides 0 and a negative errno. */
enum { TOO_WIDE = 1, UNWATCHABLE };

static int pin_attempt(struct pincache *cache, const struct request *request, uint64_t kind,
                       const struct attempt *attempt)
{
    const struct interval asked = range_of(cache, request, kind);

    if (!attempt->absorbed)
        return TOO_WIDE;
    /* The donors' pages are watched already. */
    if (kind == RECORD_WATCHED && monitor_watch(asked.base, asked.bound) != MONITOR_WATCHING)
        return UNWATCHABLE;
    WEAK_POINT("before-pin");
    if (attempt->added)
        return region_try_pin(cache, attempt->record) ? TOO_WIDE : 0;
    return region_pin(cache, attempt->record);
}

static int pin_cached(struct pincache *cache, const struct request *request, uint64_t kind, bool may_merge,
                      struct pincache_lease **lease)
{
    const struct attempt attempt = publish_pending(cache, request, kind, may_merge);
    struct record *const record = attempt.record;

    if (!record) {
        room_give_back(cache, (struct amount){.bytes = attempt.added});
        return report_no_memory(cache);
    }
    struct pincache_lease *const held = first_lease(cache, record);
    hints_add(&cache->hints, record, &cache->tree, count_of(&cache->room.regions));

    const int result = pin_attempt(cache, request, kind, &attempt);
    if (result) {
        abandon(cache, record, held);
        room_give_back(cache, (struct amount){.bytes = attempt.added});
        return result;
    }
    if (attempt.added) {
        count_up(&cache->counts.merges, 1);
        reclaim_expect(cache, attempt.added);
    }
    WEAK_POINT("before-live");
    if (!go_live(record)) {
        reclaim_enqueue(cache, record);
        reclaim_announce(cache);
    } else if (tree_root(&cache->tree) != attempt.alone_in) {
        /* If the root's address has merely come round again, a redundant region is left to eviction. */
        merge_retire(cache, record);
    }
    *lease = held;
    return 0;
}

int miss(struct pincache *cache, const struct request *request, bool once, struct pincache_lease **lease)
{
    const uint64_t kind = once ? RECORD_ONCE : kind_of(cache, request);
    struct amount charge;
    int result = prepare(cache, request, &charge);

    if (result)
        return result;
    result = UNWATCHABLE;
    if (kind != RECORD_ONCE) {
        const bool plain = !(kind & RECORD_KIND);

        /* Or the report of this address's last mapping could kill the new region. */
        cache_settle(cache);
        result = pin_cached(cache, request, kind, plain, lease);
        if (result == TOO_WIDE)
            result = pin_cached(cache, request, kind, false, lease);
        if (plain && !result)
            merge_earn(cache, charge.bytes);
    }
    count_up(result == UNWATCHABLE ? &cache->counts.uncached : &cache->counts.misses, 1);
    if (result == UNWATCHABLE)
        result = pin_once(cache, request, lease);
    if (result)
        room_give_back(cache, charge);
    return result;
}
