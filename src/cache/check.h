/*
 * PINCACHE_CHECK: a table of the leases that callers hold, which catches a double release or a pointer that is no
 * lease.
 *
 * Each lease of a checked cache is counted and has a serial number, so that a second release of it cannot pass for the
 * release of a later lease. The table has a lock, and allocates.
 */
#ifndef CACHE_CHECK_H
#define CACHE_CHECK_H

#include "cache/lease.h"

extern _Atomic uintptr_t check_lease_mask __attribute__((visibility("hidden")));

/*
 * The bits of a lease that send its release off the fast path. Normally that is only LEASE_COUNTED. Any other value
 * means that releases are observed: it is all ones while any cache is checked, and has one more bit under TSan.
 */
static inline uintptr_t check_slow_leases(void)
{
    /* Relaxed is enough: the open of a checked cache happened before this thread got a lease from it. */
    return atomic_load_explicit(&check_lease_mask, memory_order_relaxed);
}

static inline bool check_is_on(void)
{
    return check_slow_leases() == UINTPTR_MAX;
}

/* Every cache calls these, checked or not, so that the leases of an unchecked cache are not reported as mistakes. */
void check_open(const struct pincache *cache);
void check_close(const struct pincache *cache);

/* Enter a new lease of a checked cache in the table. Returns the lease with its serial number, for the caller. */
struct pincache_lease *check_grant(struct pincache_lease *lease);

/* If @lease is a lease, these update the table and return true. Otherwise they print a message and return false. */
bool check_retain(const struct pincache_lease *lease);
bool check_release(const struct pincache_lease *lease);

/* Tell the user who took the leases of @cache that are still out. */
void check_name_holders(const struct pincache *cache);

#endif
