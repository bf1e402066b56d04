/* What callers do with a lease. */
#include "cache/lease.h"

#include "cache/cache.h"

const struct pincache_region *pincache_lease_region(const struct pincache_lease *lease)
{
    return lease ? &lease_record(lease)->region : NULL;
}

struct pincache_lease *pincache_retain(const struct pincache_lease *lease)
{
    if (!lease)
        return NULL;
    struct record *const record = lease_record(lease);
    uint64_t state = atomic_load_explicit(&record->state, memory_order_relaxed);

    /* The release that ends @lease orders this for slots_scan(). */
    while (!atomic_compare_exchange_weak_explicit(&record->state, &state, record_add_lease(state), memory_order_relaxed,
                                                  memory_order_relaxed))
        continue;
    return lease_of_count(record);
}

static void release_once(struct record *record)
{
    struct pincache *const cache = atomic_load_explicit(&record->link.next, memory_order_relaxed);
    const int saved_errno = errno;

    if (cache_inherited(cache))
        return;
    /* Enter first: when the count is gone, only the gate keeps close from freeing the cache. */
    const unsigned ticket = two_phase_enter(&cache->reclaim.unpinning);
    /* Pairs with itself in the other releases, so that their use of the region comes before the unpin. */
    const uint64_t state = atomic_fetch_sub_explicit(&record->state, RECORD_LEASE, memory_order_acq_rel);

    if (record_leases(state) == 1) {
        if (state & RECORD_EAGER) {
            reclaim_now(cache, record);
        } else {
            reclaim_enqueue(cache, record);
            reclaim_announce(cache);
        }
    }
    two_phase_leave(&cache->reclaim.unpinning, ticket);
    errno = saved_errno;
}

static NOINLINE void release_counted(struct pincache_lease *lease)
{
    struct record *const record = lease_record(lease);

    if (atomic_load_explicit(&record->state, memory_order_relaxed) & RECORD_ONCE)
        release_once(record);
    else
        lease_end(lease);
}

void pincache_release(struct pincache_lease *lease)
{
    if (unlikely(lease_is_counted(lease)))
        release_counted(lease);
    else if (likely(lease))
        lease_end(lease);
}
