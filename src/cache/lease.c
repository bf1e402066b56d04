/* Retaining, releasing and revoking a lease. */
#include "cache/lease.h"

#include "base/sanitizer.h"
#include "base/wait.h"
#include "cache/cache.h"
#include "cache/check.h"

const struct pincache_region *pincache_lease_region(const struct pincache_lease *lease)
{
    return lease ? &lease_record(lease)->region : NULL;
}

struct pincache_lease *pincache_retain(const struct pincache_lease *lease)
{
    if (!lease || (unlikely(check_is_on()) && !check_retain(lease)))
        return NULL;
    struct record *const record = lease_record(lease);
    record_add_lease(record);
    return lease_of_count(record);
}

/*
 * End a counted lease on a parked record. Returns true if the record is dead and that was its last lease, which makes
 * the caller its keeper. The caller must be inside `unpinning`: once the lease has gone, nothing else stops a close.
 */
static bool release_parked(struct pincache *cache, struct record *record)
{
    const struct amount charge = record_charge(record);
    const struct srcu_reader reader = srcu_read_lock();

    /* The held total must never overstate, so it is lowered first, and raised again if other leases remain. */
    quota_let_go(&cache->quota, charge);
    const uint64_t state = record_release_parked(record);
    WEAK_POINT("after-unpark");
    if (state & RECORD_PARKED)
        quota_hold(&cache->quota, charge, false);
    else if (state & RECORD_LIVE)
        hand_add(&cache->hand, record);
    srcu_read_unlock(reader);
    return !(state & (RECORD_PARKED | RECORD_LIVE));
}

static NOINLINE void release_last(struct record *record)
{
    struct pincache *const cache = record->cache;
    const int saved_errno = errno;

    if (cache_inherited(cache))
        return;
    const unsigned ticket = two_phase_enter(&cache->reclaim.unpinning);
    if (release_parked(cache, record)) {
        if (record->eager)
            reclaim_now(cache, record);
        else
            reclaim_hand_over(&cache->reclaim, record);
    }
    two_phase_leave(&cache->reclaim.unpinning, ticket);
    errno = saved_errno;
}

static ALWAYS_INLINE void release_counted(struct record *record)
{
    if (unlikely(!record_try_release(record)))
        release_last(record);
}

void lease_end(struct pincache_lease *lease)
{
    if (lease_is_counted(lease))
        release_counted(lease_record(lease));
    else
        hazard_clear((struct hazard *)lease);
}

/* Every release comes here in a process that runs under TSan or PINCACHE_CHECK. */
static NOINLINE void release_observed(struct pincache_lease *lease)
{
    if (check_is_on() && !check_release(lease))
        return;
    /* Pairs with backend_unpin(). */
    tsan_release(lease_record(lease));
    lease_end(lease);
}

void pincache_release(struct pincache_lease *lease)
{
    /* One test sends both counted leases and observed releases off the fast path. */
    const uintptr_t slow = check_slow_leases();

    if (likely(!((uintptr_t)lease & slow))) {
        if (likely(lease))
            hazard_clear((struct hazard *)lease);
    } else if (unlikely(slow != LEASE_COUNTED)) {
        release_observed(lease);
    } else {
        release_counted((struct record *)((char *)lease - LEASE_COUNTED));
    }
}

/*
 * Kill @record, on which the caller has a counted lease, and return whether it is parked. A record that had died
 * already may be in reclaim's queues, and is parked by their next triage.
 */
static bool kill_and_park(struct pincache *cache, struct record *record)
{
    reclaim_kill(cache, record, RECORD_LIVE, CAUSE_REVOKED);
    for (struct wait wait = wait_for(SECOND); !(record_state(record) & RECORD_PARKED); reclaim_triage(cache))
        if (!wait_pause(&wait))
            return false;
    return true;
}

int pincache_revoke(struct pincache_lease *lease)
{
    if (!lease || (unlikely(check_is_on()) && !check_release(lease)))
        return -EINVAL;
    struct record *const record = lease_record(lease);
    struct pincache *const cache = record->cache;
    int error = -EBUSY;

    if (cache_inherited(cache))
        return -ECHILD;
    const unsigned ticket = two_phase_enter(&cache->reclaim.unpinning);
    /* Trade a hazard pointer for a counted lease, whose last release makes this thread the keeper. */
    if (!lease_is_counted(lease)) {
        record_add_lease(record);
        lease_end(lease);
    }
    /* Pairs with backend_unpin(). */
    tsan_release(record);
    if (!kill_and_park(cache, record))
        release_counted(record);
    else if (release_parked(cache, record))
        error = reclaim_unless_leased(cache, record);
    two_phase_leave(&cache->reclaim.unpinning, ticket);
    return error;
}
