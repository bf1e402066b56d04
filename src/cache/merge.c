#include "cache/merge.h"

#include "cache/cache.h"
#include "cache/region.h"
#include "rcu/read.h"
#include "tree/walk.h"

/* Twice @bytes, or so much that sums cannot overflow. */
static int64_t worth(uint64_t bytes)
{
    return bytes < INT64_MAX / 8 ? 2 * (int64_t)bytes : INT64_MAX / 4;
}

void merge_earn(struct pincache *cache, uint64_t bytes)
{
    const int64_t most = worth(count_of(&cache->room.bytes));
    int64_t credit = atomic_load_explicit(&cache->credit, memory_order_relaxed), next;

    do
        next = credit + worth(bytes) < most ? credit + worth(bytes) : most;
    while (next != credit && !atomic_compare_exchange_weak_explicit(&cache->credit, &credit, next, memory_order_relaxed,
                                                                    memory_order_relaxed));
}

static bool spend(struct pincache *cache, uint64_t added, uint64_t asked)
{
    int64_t credit = atomic_load_explicit(&cache->credit, memory_order_relaxed);

    do {
        if (credit + worth(asked) < 0 || (uint64_t)(credit + worth(asked)) < added)
            return false;
    } while (!atomic_compare_exchange_weak_explicit(&cache->credit, &credit, credit - (int64_t)added,
                                                    memory_order_relaxed, memory_order_relaxed));
    return true;
}

void merge_consider(struct donors *donors, struct interval range, unsigned access, struct record *other)
{
    const uint64_t state = atomic_load_explicit(&other->state, memory_order_relaxed);
    const struct interval reach = record_interval(other);

    if ((state & (RECORD_LIVE | RECORD_KIND | RIGHTS)) != (RECORD_LIVE | access))
        return;
    if (reach.base < (donors->below ? record_interval(donors->below) : range).base)
        donors->below = other;
    if (reach.bound > (donors->above ? record_interval(donors->above) : range).bound)
        donors->above = other;
}

static bool any_leased(const struct pincache *cache, const struct donors *donors)
{
    struct record *const both[] = {donors->below ? donors->below : donors->above,
                                   donors->above ? donors->above : donors->below};
    bool leased[2];

    slots_scan(&cache->slots, both, 2, leased);
    return leased[0] || leased[1];
}

bool merge_widen(struct pincache *cache, const struct donors *donors, struct interval *range)
{
    const uintptr_t base = (donors->below ? record_interval(donors->below) : *range).base;
    const uintptr_t bound = (donors->above ? record_interval(donors->above) : *range).bound;
    const uint64_t added = (bound - base) - (range->bound - range->base);
    const size_t share = added ? room_share(cache) : 0;

    /* A leased donor stays charged beside the wide region, which under a limit would take room from other leases. */
    if (bound - base >= share || (share != SIZE_MAX && any_leased(cache, donors)) || !room_extend(cache, added))
        return false;
    if (!spend(cache, added, range->bound - range->base + 1)) {
        room_give_back(cache, (struct amount){.bytes = added});
        return false;
    }
    range->base = base;
    range->bound = bound;
    return true;
}

static bool absorb(struct record *donor)
{
    /* Pairs with the load of the state in kill_range(), in invalidate.c: one of us sees the other. */
    return !donor || atomic_fetch_or_explicit(&donor->state, RECORD_ABSORBED, memory_order_seq_cst) & RECORD_LIVE;
}

bool merge_absorb(const struct donors *donors)
{
    WEAK_POINT("before-absorb");
    return absorb(donors->below) && absorb(donors->above);
}

/* Whether @wide serves every request that @narrow, of the same kind, does. */
static bool serves(const struct record *wide, const struct record *narrow)
{
    return wide->region.tag == narrow->region.tag && !(narrow->region.access & ~wide->region.access) &&
           record_covers(wide, (uintptr_t)narrow->region.addr, narrow->region.length);
}

/* Which of two records the other makes redundant, if any. Both threads of a race pick the same one of twins. */
static struct record *redundant(struct record *one, struct record *other)
{
    const bool one_serves = serves(one, other), other_serves = serves(other, one);

    if (one_serves && other_serves)
        return (uintptr_t)one < (uintptr_t)other ? other : one;
    return one_serves ? other : other_serves ? one : NULL;
}

void merge_retire(struct pincache *cache, struct record *record)
{
    const uint64_t kind = atomic_load_explicit(&record->state, memory_order_relaxed) & RECORD_KIND;
    const struct interval range = record_interval(record);
    struct record *loser = NULL;
    bool killed = false;
    struct walk walk;

    const struct srcu_reader guest = srcu_read_lock();
    walk_overlapping(&walk, tree_root(&cache->tree), range.base, range.bound);
    while (loser != record && walk_next(&walk)) {
        struct record *const other = walk.at.value;
        /* Pairs with go_live() in miss.c: of two racing misses, at least one sees the other live. */
        const uint64_t state = atomic_load_explicit(&other->state, memory_order_seq_cst);

        if (other == record || (state & (RECORD_LIVE | RECORD_KIND)) != (RECORD_LIVE | kind))
            continue;
        loser = redundant(record, other);
        killed |= loser && region_kill(cache, loser, RECORD_LIVE);
    }
    srcu_read_unlock(guest);
    if (killed)
        reclaim_announce(cache);
}
