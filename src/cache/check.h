/*
 * PINCACHE_CHECK: a table of the leases that callers hold, which catches a double release or a foreign pointer.
 *
 * Each lease of a checked cache is counted and bears a serial number, so that a second release of it cannot pass for
 * the release of a later one. The table has a lock, and allocates.
 */
#ifndef CACHE_CHECK_H
#define CACHE_CHECK_H

#include "cache/lease.h"

extern _Atomic uintptr_t check_lease_mask __attribute__((visibility("hidden")));

/*
 * A release may take its fastest path if its lease has none of these bits. While any cache is checked, they are all.
 * Anything but LEASE_COUNTED also means that releases are observed: by the table, or by a user's TSan.
 */
static inline uintptr_t check_slow_leases(void)
{
    /* Whatever gave this thread a checked lease has ordered the opening of its cache. */
    return atomic_load_explicit(&check_lease_mask, memory_order_relaxed);
}

static inline bool check_is_on(void)
{
    return check_slow_leases() == UINTPTR_MAX;
}

/* Every cache says when it opens and closes, as the leases of an unchecked one must not be taken for foreign. */
void check_open(const struct pincache *cache);
void check_close(const struct pincache *cache);

/* Enter a new lease of a checked cache in the table. Returns what the caller is to get. */
struct pincache_lease *check_grant(struct pincache_lease *lease);

/* Whether @lease may be retained, or released; if so, the table is brought up to date. If not, they tell the user. */
bool check_retain(const struct pincache_lease *lease);
bool check_release(const struct pincache_lease *lease);

/* Tell the user who took the leases of @cache that are still out. */
void check_name_holders(const struct pincache *cache);

#endif
