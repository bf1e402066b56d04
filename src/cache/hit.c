/*
 * The fast path of a hit: one hint, one hazard pointer, and one check. Everything else goes to acquire_slowly().
 *
 * The order is always: take the lease, check that the record is live, and only then check that it covers the request.
 * Until it is leased and live, a hinted record may be in the middle of being reused for another region.
 *
 * Every exit to the slow path is a tail call with the arguments still in their registers. That keeps a hit short, and
 * the shorter a hit is, the more the CPU can overlap the cache misses of successive hits.
 */
#include "cache/acquire.h"
#include "cache/cache.h"
#include "cache/lease.h"

/* Lease the hinted record, through @hazard or by its count if that is NULL. Grant the lease if the record fits. */
static ALWAYS_INLINE int hit(struct pincache *cache, uintptr_t addr, size_t length, unsigned flags,
                             struct pincache_lease **lease, struct hazard_block *block, struct hazard *hazard,
                             unsigned call)
{
    const uint64_t ready = RECORD_LIVE | RECORD_REFERENCED | RECORD_RECENT;
    struct record *const record = hints_first(&cache->hints, addr, block->size_class);

    if (unlikely(!record))
        return acquire_slowly(cache, addr, length, flags | call, lease, NULL);
    if (hazard)
        hazard_protect(hazard, record);
    const uint64_t state = hazard ? record_state(record) : record_try_lease(record);
    if (unlikely(!hazard && !state))
        return acquire_slowly(cache, addr, length, flags | call, lease, NULL);
    struct pincache_lease *const taken = hazard ? lease_of_hazard(hazard) : lease_of_count(record);
    WEAK_POINT("after-hazard");

    /* A zero length or a range that wraps fits no record, so the slow path gets to reject it. */
    if (unlikely(!record_state_has(state, flags, ready | RECORD_SLOW_PATH, ready) ||
                 !record_covers(record, addr, length)))
        return acquire_slowly(cache, addr, length, flags | call, lease, taken);
    *lease = taken;
    if (call & CALL_KEYED)
        CONTAINER_OF(lease, struct pincache_keyed, lease)->key = record->key;
    hazard_count_use(hazard ? hazard_block_of(hazard) : block);
    return 0;
}

/* All this thread's hazard pointers are in use. Here and in the next function, @flags has the CALL_ flags too. */
static NOINLINE int hit_counted(struct pincache *cache, uintptr_t addr, size_t length, unsigned flags,
                                struct pincache_lease **lease, struct hazard_block *block)
{
    return hit(cache, addr, length, flags, lease, block, NULL, flags);
}

/* This thread's usual hazard pointer is in use, so look for another. */
static NOINLINE int hit_beside_leases(struct pincache *cache, uintptr_t addr, size_t length, unsigned flags,
                                      struct pincache_lease **lease, struct hazard_block *block)
{
    struct hazard *const hazard = hazard_search(block);

    return hazard ? hit(cache, addr, length, flags, lease, block, hazard, flags)
                  : hit_counted(cache, addr, length, flags, lease, block);
}

/* Check what can be checked cheaply, and choose the hazard pointer. @call says which public function this is. */
static ALWAYS_INLINE int begin(struct pincache *cache, const void *pointer, size_t length, unsigned flags,
                               struct pincache_lease **lease, unsigned call)
{
    const uintptr_t addr = (uintptr_t)pointer;

    if (unlikely(!cache || !lease || flags & ~(RIGHTS | PINCACHE_STABLE)))
        return flags & CALL_FLAGS ? -EINVAL : acquire_slowly(cache, addr, length, flags | call, lease, NULL);
    /* The kernel reports an unmap only after its address can be reused, so this check precedes the state's load. */
    if (cache->kernel && unlikely(!no_event_pending_fast(addr, length)))
        flags |= CALL_UNWATCHED;

    struct hazard_block *const block = hazard_block(&cache->hazards);
    struct hazard *const hazard = hazard_cursor(block);
    if (unlikely(!hazard))
        return acquire_slowly(cache, addr, length, flags | call, lease, NULL);
    if (likely(!hazard_object(hazard)))
        return hit(cache, addr, length, flags, lease, block, hazard, call);
    if (hazard_skip_search(block))
        return hit_counted(cache, addr, length, flags | call, lease, block);
    return hit_beside_leases(cache, addr, length, flags | call, lease, block);
}

int pincache_acquire(struct pincache *cache, const void *addr, size_t length, unsigned flags,
                     struct pincache_lease **lease)
{
    return begin(cache, addr, length, flags, lease, 0);
}

int pincache_acquire_keyed(struct pincache *cache, const void *addr, size_t length, unsigned flags,
                           struct pincache_keyed *keyed)
{
    _Static_assert(offsetof(struct pincache_keyed, lease) == 0, "so NULL stays NULL");
    return begin(cache, addr, length, flags, (struct pincache_lease **)keyed, CALL_KEYED);
}

int pincache_lookup(struct pincache *cache, const void *addr, size_t length, unsigned flags,
                    struct pincache_lease **lease)
{
    return begin(cache, addr, length, flags, lease, CALL_LOOKUP);
}
