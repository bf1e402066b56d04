/*
 * The fast path of a hit: one hint, one hazard pointer, and one check. All else goes to acquire.c and search.c.
 *
 * The order is always: take the lease, see that the record is live, and only then see that it fits. Before that, a
 * hinted record may be in the middle of becoming another region.
 *
 * Every way out is a tail call with the arguments still in their registers, so a hit needs no stack frame. Among many
 * regions, the shorter it is, the more hits overlap their cache misses.
 */
#include "cache/acquire.h"
#include "cache/cache.h"
#include "cache/lease.h"

/* Which public call this is. It is always a constant, so each call gets a path of its own. */
enum call { ACQUIRE, ACQUIRE_KEYED, LOOKUP };

/* Whether the leased @record, in @state, serves the request. A zero length or a range that wraps fits no record. */
static ALWAYS_INLINE bool is_hit(const struct record *record, uint64_t state, uintptr_t addr, size_t length,
                                 unsigned flags)
{
    const uint64_t usual = RECORD_LIVE | RECORD_REFERENCED | RECORD_RECENT;

    if (unlikely(!record_state_has(state, flags, usual | RECORD_SLOW_PATH, usual) ||
                 !record_covers(record, addr, length)))
        return false;
    /* The kernel tells of an unmap after the address can be reused, so LIVE counts only with no event pending. */
    return likely(!(state & RECORD_WATCHED)) ||
           likely(no_event_pending_fast(addr, length) && record_state(record) & RECORD_LIVE);
}

/* Leave the fast path. @taken is a lease that proved to be of no use, or NULL. */
static ALWAYS_INLINE int go_slow(enum call call, struct pincache *cache, const void *addr, size_t length,
                                 unsigned flags, struct pincache_lease **lease, struct pincache_lease *taken)
{
    acquire_path *const path = call == LOOKUP ? lookup_slowly : call == ACQUIRE ? acquire_slowly : acquire_keyed_slowly;

    return path(cache, addr, length, flags, lease, taken);
}

/* Lease the hinted record, through @hazard or else by its count, and grant that lease if it is a hit. */
static ALWAYS_INLINE int try_hint(enum call call, struct pincache *cache, const void *addr, size_t length,
                                  unsigned flags, struct pincache_lease **lease, struct hazard *hazard)
{
    struct hazard_block *const block = hazard_block(&cache->hazards);
    struct record *const record = hints_first(&cache->hints, (uintptr_t)addr, block->note);
    uint64_t state;

    if (unlikely(!record))
        return go_slow(call, cache, addr, length, flags, lease, NULL);
    if (hazard) {
        hazard_set(hazard, record);
        state = record_state(record);
        WEAK_POINT("after-hazard");
    } else if (unlikely(!(state = record_try_lease(record)))) {
        return go_slow(call, cache, addr, length, flags, lease, NULL);
    }

    struct pincache_lease *const taken = hazard ? lease_of_hazard(hazard) : lease_of_count(record);
    if (unlikely(!is_hit(record, state, (uintptr_t)addr, length, flags)))
        return go_slow(call, cache, addr, length, flags, lease, taken);
    *lease = taken;
    if (call == ACQUIRE_KEYED)
        CONTAINER_OF(lease, struct pincache_keyed, lease)->key = record->key;
    hazard_count_use(block);
    return 0;
}

/* The thread's last lease is still out, so it looks for another hazard pointer, and failing that counts its lease. */
static ALWAYS_INLINE int try_beside_leases(enum call call, struct pincache *cache, const void *addr, size_t length,
                                           unsigned flags, struct pincache_lease **lease)
{
    struct hazard *const hazard = hazard_find(hazard_block(&cache->hazards));

    return hazard ? try_hint(call, cache, addr, length, flags, lease, hazard)
                  : try_hint(call, cache, addr, length, flags, lease, NULL);
}

typedef int hit_path(struct pincache *cache, const void *addr, size_t length, unsigned flags,
                     struct pincache_lease **lease);

static ALWAYS_INLINE int hit(enum call call, hit_path *beside_leases, struct pincache *cache, const void *addr,
                             size_t length, unsigned flags, struct pincache_lease **lease)
{
    if (unlikely(!cache || !lease || flags & ~(RIGHTS | PINCACHE_STABLE)))
        return go_slow(call, cache, addr, length, flags, lease, NULL);

    struct hazard *const hazard = hazard_cursor(hazard_block(&cache->hazards));
    if (unlikely(!hazard))
        return go_slow(call, cache, addr, length, flags, lease, NULL);
    if (unlikely(hazard_object(hazard)))
        return beside_leases(cache, addr, length, flags, lease);
    return try_hint(call, cache, addr, length, flags, lease, hazard);
}

/* The public calls. Each keeps its second path out of line, where its registers cost the first nothing. */

static NOINLINE int acquire_beside_leases(struct pincache *cache, const void *addr, size_t length, unsigned flags,
                                          struct pincache_lease **lease)
{
    return try_beside_leases(ACQUIRE, cache, addr, length, flags, lease);
}

int pincache_acquire(struct pincache *cache, const void *addr, size_t length, unsigned flags,
                     struct pincache_lease **lease)
{
    return hit(ACQUIRE, acquire_beside_leases, cache, addr, length, flags, lease);
}

static NOINLINE int keyed_beside_leases(struct pincache *cache, const void *addr, size_t length, unsigned flags,
                                        struct pincache_lease **lease)
{
    return try_beside_leases(ACQUIRE_KEYED, cache, addr, length, flags, lease);
}

int pincache_acquire_keyed(struct pincache *cache, const void *addr, size_t length, unsigned flags,
                           struct pincache_keyed *keyed)
{
    _Static_assert(offsetof(struct pincache_keyed, lease) == 0, "so NULL stays NULL");
    return hit(ACQUIRE_KEYED, keyed_beside_leases, cache, addr, length, flags, (struct pincache_lease **)keyed);
}

static NOINLINE int lookup_beside_leases(struct pincache *cache, const void *addr, size_t length, unsigned flags,
                                         struct pincache_lease **lease)
{
    return try_beside_leases(LOOKUP, cache, addr, length, flags, lease);
}

int pincache_lookup(struct pincache *cache, const void *addr, size_t length, unsigned flags,
                    struct pincache_lease **lease)
{
    return hit(LOOKUP, lookup_beside_leases, cache, addr, length, flags, lease);
}
