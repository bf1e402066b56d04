#include "cache/merge.h"

#include "cache/cache.h"
#include "tree/walk.h"

/* merge_retire() stops after this many regions in a row that are not redundant, as thousands may overlap. */
enum { FRUITLESS_STEPS = 64 };

/* Twice @bytes, capped so that sums cannot overflow. */
static int64_t credit_for(uint64_t bytes)
{
    return bytes < INT64_MAX / 8 ? 2 * (int64_t)bytes : INT64_MAX / 4;
}

void merge_earn(struct pincache *cache, uint64_t bytes)
{
    const int64_t most = credit_for(count_of(&cache->quota.charged.bytes[MEMORY_HOST]));
    int64_t credit = atomic_load_explicit(&cache->merge_credit, memory_order_relaxed), next;

    do
        next = MIN(credit + credit_for(bytes), most);
    while (next != credit && !atomic_compare_exchange_weak_explicit(&cache->merge_credit, &credit, next,
                                                                    memory_order_relaxed, memory_order_relaxed));
}

/* Pay for @added bytes, if the credit covers them together with what this miss of @asked bytes is about to earn. */
static bool spend(struct pincache *cache, uint64_t added, uint64_t asked)
{
    int64_t credit = atomic_load_explicit(&cache->merge_credit, memory_order_relaxed);

    do {
        if (credit + credit_for(asked) < 0 || (uint64_t)(credit + credit_for(asked)) < added)
            return false;
    } while (!atomic_compare_exchange_weak_explicit(&cache->merge_credit, &credit, credit - (int64_t)added,
                                                    memory_order_relaxed, memory_order_relaxed));
    return true;
}

void merge_consider(struct merge_sources *sources, struct interval range, enum kind kind, unsigned access,
                    struct record *other)
{
    const struct interval reach = record_interval(other);

    if (!merge_suits(kind) || other->kind != kind ||
        (record_state(other) & (RECORD_LIVE | RIGHTS)) != (RECORD_LIVE | access))
        return;
    if (reach.base < (sources->below ? record_interval(sources->below) : range).base)
        sources->below = other;
    if (reach.bound > (sources->above ? record_interval(sources->above) : range).bound)
        sources->above = other;
}

static bool is_leased(const struct pincache *cache, const struct record *source)
{
    return source && (hazard_domain_has(&cache->hazards, source) || record_leases(record_state(source)));
}

static struct interval span(struct interval one, struct interval other)
{
    return (struct interval){MIN(one.base, other.base), MAX(one.bound, other.bound), NULL};
}

static void extend(struct interval *range, struct interval *hull, struct record *source)
{
    if (source) {
        *range = span(*range, record_interval(source));
        *hull = span(*hull, record_hull(source));
    }
}

uint64_t merge_widen(struct pincache *cache, const struct merge_sources *sources, struct interval *range,
                     struct interval *hull)
{
    struct interval wide = *range, wide_hull = *hull;

    extend(&wide, &wide_hull, sources->below);
    extend(&wide, &wide_hull, sources->above);
    const uint64_t asked = range->bound - range->base + 1, length = wide.bound - wide.base + 1;
    const struct amount added = {.bytes = length - asked};
    const uint64_t share = quota_share(&cache->quota, hazard_users(&cache->hazards));

    if (length > MIN(share, cache->settings.backend.max_region_bytes))
        return 0;
    /* A leased source stays charged beside the wide region, which under a limit would take room from other leases. */
    if (share != SIZE_MAX && (is_leased(cache, sources->below) || is_leased(cache, sources->above)))
        return 0;
    if (!quota_charge(&cache->quota, added, false))
        return 0;
    if (!spend(cache, added.bytes, asked)) {
        quota_uncharge(&cache->quota, added);
        return 0;
    }
    *range = wide;
    *hull = wide_hull;
    return added.bytes;
}

bool merge_absorb(const struct merge_sources *sources)
{
    WEAK_POINT("before-absorb");
    return (!sources->below || record_absorb(sources->below)) && (!sources->above || record_absorb(sources->above));
}

/* Whether @wide serves every request that @narrow, of the same kind, does. */
static bool serves(const struct record *wide, const struct record *narrow)
{
    return wide->region.tag == narrow->region.tag && !(narrow->region.access & ~wide->region.access) &&
           record_covers(wide, (uintptr_t)narrow->region.addr, narrow->region.length);
}

/* Which of two records is redundant, if either is. Of two equal records, both racing threads pick the same one. */
static struct record *redundant(struct record *one, struct record *other)
{
    const bool one_serves = serves(one, other), other_serves = serves(other, one);

    if (one_serves && other_serves)
        return (uintptr_t)one < (uintptr_t)other ? other : one;
    return one_serves ? other : other_serves ? one : NULL;
}

void merge_retire(struct pincache *cache, struct record *record)
{
    const struct interval range = record_interval(record);
    const struct srcu_reader reader = srcu_read_lock();
    struct record *loser = NULL;
    bool killed = false;
    struct walk walk;

    walk_overlapping(&walk, tree_root(&cache->tree), range.base, range.bound);
    for (unsigned fruitless = 0; loser != record && fruitless < FRUITLESS_STEPS && walk_next(&walk);) {
        struct record *const other = walk.at.value;

        /* Pairs with record_go_live(): of two racing misses, at least one sees the other live. */
        const bool rival = other != record && record_state_in_order(other) & RECORD_LIVE && other->kind == record->kind;
        loser = rival ? redundant(record, other) : NULL;
        killed |= loser && reclaim_kill(cache, loser, RECORD_LIVE, CAUSE_REDUNDANT);
        fruitless = loser ? 0 : fruitless + 1;
    }
    srcu_read_unlock(reader);
    if (killed)
        reclaim_announce(&cache->reclaim);
}
