/*
 * Acquire and lookup: finding a live region and leasing it.
 *
 * The order is always: take the lease, see that the record is live, and only then see that it fits. Before that, a
 * hinted record may be in the middle of becoming another region.
 */
#include "cache/cache.h"
#include "cache/lease.h"
#include "cache/miss.h"
#include "rcu/read.h"
#include "tree/walk.h"

#define HIT_FLAGS (RIGHTS | PINCACHE_STABLE)
#define ALL_FLAGS (HIT_FLAGS | PINCACHE_UNCACHED)

/* The bits of a state that the fast path examines, and those of them that it wants set. */
#define EXAMINED (USUAL | RECORD_TAGGED | RECORD_WATCHED | RECORD_ODD)
#define USUAL (RECORD_LIVE | RECORD_REFERENCED)

enum outcome {
    ABSENT,
    FOUND,
    UNSETTLED, /* a watched region fits, but an unmap that may concern it is being reported */
};

/* Whether @state has the rights in @flags, and of the bits in @examined just those in @wanted. */
static ALWAYS_INLINE bool state_has(uint64_t state, unsigned flags, uint64_t examined, uint64_t wanted)
{
    /* Flipped, a bit is set if it stands in the way. The flags that are no rights lie where the state keeps no bit. */
    return !((unsigned)(state ^ (RIGHTS | wanted)) & (flags | (unsigned)examined));
}

static ALWAYS_INLINE bool state_suits(uint64_t state, unsigned flags, uint64_t tag)
{
    return state_has(state, flags, RECORD_LIVE | RECORD_TAGGED, RECORD_LIVE | (tag ? RECORD_TAGGED : 0));
}

/* @state was read under the lease. */
static ALWAYS_INLINE bool fits(const struct record *record, uint64_t state, const struct request *request)
{
    return state_suits(state, request->flags, request->tag) && record_covers(record, request->addr, request->length) &&
           (!request->tag || record->region.tag == request->tag);
}

/* The kernel reports an unmap after the address can be reused. Live counts only when no report is on its way. */
static ALWAYS_INLINE enum outcome confirm_watched(struct record *record, uintptr_t addr, size_t length)
{
    const struct interval range = record_interval(record);

    WEAK_POINT("before-probe");
    if (!no_event_pending(addr, length, range.base, range.bound))
        return UNSETTLED;
    /* That orders this after every invalidation so far. */
    return atomic_load_explicit(&record->state, memory_order_relaxed) & RECORD_LIVE ? FOUND : ABSENT;
}

/* The last steps of a hit on a record that fits. */
static ALWAYS_INLINE enum outcome confirm(struct record *record, uint64_t state, uintptr_t addr, size_t length)
{
    if (unlikely(!(state & RECORD_REFERENCED)))
        atomic_fetch_or_explicit(&record->state, RECORD_REFERENCED, memory_order_relaxed);
    return state & RECORD_WATCHED ? confirm_watched(record, addr, length) : FOUND;
}

/* The search behind the fast path. */
struct search {
    struct pincache *cache;
    const struct request *request;
    struct lease_slot *slot; /* NULL if this thread has none left */
    struct pincache_lease *lease;
    enum outcome outcome;
};

/* A counted lease on a live record. Returns its state, or 0. */
static uint64_t take_count(struct record *record, uint64_t state)
{
    /* Pairs with go_live() in miss.c. The count shares a word with LIVE, so no kill can pass it unseen. */
    while (state & RECORD_LIVE)
        if (atomic_compare_exchange_weak_explicit(&record->state, &state, record_add_lease(state), memory_order_acquire,
                                                  memory_order_relaxed))
            return state;
    return 0;
}

static ALWAYS_INLINE bool try_record(struct search *search, struct record *record)
{
    const struct request *const request = search->request;
    uint64_t state = atomic_load_explicit(&record->state, memory_order_relaxed);

    if (!state_suits(state, request->flags, request->tag) || (search->outcome == UNSETTLED && state & RECORD_WATCHED))
        return false;
    state = search->slot ? slot_fill(search->slot, record, search->cache->slots.fenced) : take_count(record, state);
    if (!state && !search->slot)
        return false;
    search->lease = search->slot ? lease_of_slot(search->slot) : lease_of_count(record);

    const enum outcome outcome =
        fits(record, state, request) ? confirm(record, state, request->addr, request->length) : ABSENT;
    if (outcome != ABSENT)
        search->outcome = outcome;
    if (outcome != FOUND)
        lease_end(search->lease);
    return outcome == FOUND;
}

static bool hit_by_hint(struct search *search, uintptr_t grain)
{
    const uint64_t hash = hint_hash(search->request->addr, grain, search->request->tag);
    const struct hint_bucket *const bucket = hints_bucket(&search->cache->hints, hash);

    for (uint64_t matches = hint_matches(bucket, hash); matches; matches &= matches - 1) {
        struct record *const record = hint_first(bucket, matches);

        if (record && try_record(search, record))
            return true;
    }
    return false;
}

static bool search_tree(struct search *search)
{
    const struct request *const request = search->request;
    struct walk walk;

    walk_covering(&walk, tree_root(&search->cache->tree), request->addr, request->addr + (request->length - 1));
    while (walk_next(&walk))
        if (try_record(search, walk.at.value))
            return true;
    return false;
}

/* A thread that keeps missing is a writer, and reads as one: see rcu/read.h. */
static bool hit_by_tree(struct search *search, struct slot_block *block)
{
    bool found;

    if (atomic_load_explicit(&block->missing, memory_order_relaxed)) {
        const struct srcu_reader guest = srcu_read_lock();

        atomic_store_explicit(&block->missing, false, memory_order_relaxed);
        found = search_tree(search);
        srcu_read_unlock(guest);
    } else {
        read_enter();
        found = search_tree(search);
        read_leave();
    }
    return found;
}

/* Make the next search like this one shorter: mend the hints, and have this thread begin with the grain that works. */
static void learn(const struct search *search, struct slot_block *block, uintptr_t grain, bool by_tree)
{
    struct record *const record = lease_record(search->lease);

    hints_repair(&search->cache->hints, record, search->request->addr, by_tree, count_of(&block->hits));
    /* Threads without a number share a block. */
    if (!slots_offset)
        return;
    block->grain = grain;
    if (by_tree && hint_grain_of(record))
        block->long_grain = hint_grain_of(record);
}

static enum outcome find(struct pincache *cache, const struct request *request, struct pincache_lease **lease)
{
    struct search search = {cache, request, slots_find_empty(&cache->slots), NULL, ABSENT};
    struct slot_block *const block = slots_mine(&cache->slots);
    const uintptr_t other_grain = block->grain ? 0 : block->long_grain;

    if (!hit_by_hint(&search, block->grain)) {
        if (other_grain != block->grain && hit_by_hint(&search, other_grain))
            learn(&search, block, other_grain, false);
        else if (hit_by_tree(&search, block))
            learn(&search, block, 0, true);
        else
            return search.outcome;
    }
    slots_count_hit(&cache->slots);
    *lease = search.lease;
    return FOUND;
}

static int check(const struct pincache *cache, const struct request *request, struct pincache_lease *const *lease)
{
    /* The range is checked as whole pages, which is how it is pinned and charged. */
    if (!cache || !lease || !request->addr || !request->length || request->flags & ~ALL_FLAGS ||
        request->addr > ~cache->page_mask || request->length > ~cache->page_mask - request->addr)
        return -EINVAL;
    return cache_check(cache);
}

static int acquire(struct pincache *cache, const struct request *request, struct pincache_lease **lease)
{
    const int error = check(cache, request, lease);
    struct patience patience = {0};
    enum outcome outcome;

    if (error)
        return error;
    if (request->flags & PINCACHE_UNCACHED)
        return miss(cache, request, true, lease);
    do
        outcome = find(cache, request, lease);
    while (outcome == UNSETTLED && monitor_await(&patience));
    if (outcome == FOUND)
        return 0;
    return miss(cache, request, outcome == UNSETTLED && !(request->flags & PINCACHE_STABLE), lease);
}

static int lookup(struct pincache *cache, const struct request *request, struct pincache_lease **lease)
{
    const int error = check(cache, request, lease);

    if (error)
        return error;
    return !(request->flags & PINCACHE_UNCACHED) && find(cache, request, lease) == FOUND ? 0 : -ENOENT;
}

static ALWAYS_INLINE struct record *first_hint(const struct pincache *cache, uintptr_t addr, uintptr_t grain)
{
    const uint64_t hash = hint_hash(addr, grain, 0);
    const struct hint_bucket *const bucket = hints_bucket(&cache->hints, hash);
    const uint64_t matches = hint_matches(bucket, hash);

    return likely(matches) ? hint_first(bucket, matches) : NULL;
}

static ALWAYS_INLINE int grant(struct lease_slot *slot, struct pincache_lease **lease)
{
    *lease = lease_of_slot(slot);
    block_count_hit(block_of(slot));
    return 0;
}

/*
 * The untagged calls try one slot and one hint. All else is a tail call with the arguments still in their registers, so
 * that a hit needs no stack frame: among many regions, the shorter it is, the more hits overlap their cache misses.
 *
 * A zero length or a range that wraps fits no record, and meets its check in `slow`.
 */
typedef int path(struct pincache *cache, const void *addr, size_t length, unsigned flags,
                 struct pincache_lease **lease);

/* The slot at the cursor holds a record that has not been granted. Grant it, or end the lease and go on in @slow. */
static NOINLINE int last_look(struct pincache *cache, const void *addr, size_t length, unsigned flags,
                              struct pincache_lease **lease, path *slow)
{
    struct lease_slot *const slot = slots_at_cursor(&cache->slots);
    struct record *const record = lease_record(lease_of_slot(slot));
    const uint64_t state = slot_fill(slot, record, cache->slots.fenced);

    if (likely(addr && fits(record, state, &(struct request){(uintptr_t)addr, length, flags, 0, NULL}) &&
               confirm(record, state, (uintptr_t)addr, length) == FOUND))
        return grant(slot, lease);
    slot_empty(slot);
    return slow(cache, addr, length, flags, lease);
}

/* The same, but first for the case of the hooks alone, which needs no stack frame. */
static NOINLINE int second_look(struct pincache *cache, const void *addr, size_t length, unsigned flags,
                                struct pincache_lease **lease, path *slow)
{
    struct lease_slot *const slot = slots_at_cursor(&cache->slots);
    struct record *const record = lease_record(lease_of_slot(slot));

    /* The first load pairs with go_live() in miss.c. The second is ordered as in confirm_watched(). */
    if (likely(state_has(atomic_load_explicit(&record->state, memory_order_acquire), flags, EXAMINED,
                         USUAL | RECORD_WATCHED) &&
               record_covers(record, (uintptr_t)addr, length) && no_event_pending_fast((uintptr_t)addr, length) &&
               atomic_load_explicit(&record->state, memory_order_relaxed) & RECORD_LIVE))
        return grant(slot, lease);
    return last_look(cache, addr, length, flags, lease, slow);
}

static ALWAYS_INLINE int fast_path(struct pincache *cache, const void *addr, size_t length, unsigned flags,
                                   struct pincache_lease **lease, path *slow, path *next_slot)
{
    if (unlikely(!cache || flags & ~HIT_FLAGS))
        return slow(cache, addr, length, flags, lease);
    const struct slot_block *const block = slots_mine(&cache->slots);
    struct lease_slot *const slot = slots_at_cursor(&cache->slots);
    if (unlikely(!slot_is_empty(slot)))
        return next_slot(cache, addr, length, flags, lease);
    if (unlikely(!lease))
        return -EINVAL;
    struct record *const record = first_hint(cache, (uintptr_t)addr, block->grain);
    if (unlikely(!record))
        return slow(cache, addr, length, flags, lease);

    const uint64_t state = slot_fill(slot, record, false);
    if (unlikely(!state_has(state, flags, EXAMINED, USUAL) || !record_covers(record, (uintptr_t)addr, length)))
        return second_look(cache, addr, length, flags, lease, slow);
    return grant(slot, lease);
}

static ALWAYS_INLINE bool move_cursor(struct pincache *cache)
{
    return slots_offset && block_find_empty(slots_mine(&cache->slots));
}

static NOINLINE int acquire_slow(struct pincache *cache, const void *addr, size_t length, unsigned flags,
                                 struct pincache_lease **lease)
{
    return acquire(cache, &(struct request){(uintptr_t)addr, length, flags, 0, NULL}, lease);
}

static NOINLINE int acquire_next_slot(struct pincache *cache, const void *addr, size_t length, unsigned flags,
                                      struct pincache_lease **lease)
{
    return (move_cursor(cache) ? pincache_acquire : acquire_slow)(cache, addr, length, flags, lease);
}

int pincache_acquire(struct pincache *cache, const void *addr, size_t length, unsigned flags,
                     struct pincache_lease **lease)
{
    return fast_path(cache, addr, length, flags, lease, acquire_slow, acquire_next_slot);
}

static NOINLINE int lookup_slow(struct pincache *cache, const void *addr, size_t length, unsigned flags,
                                struct pincache_lease **lease)
{
    return lookup(cache, &(struct request){(uintptr_t)addr, length, flags, 0, NULL}, lease);
}

static NOINLINE int lookup_next_slot(struct pincache *cache, const void *addr, size_t length, unsigned flags,
                                     struct pincache_lease **lease)
{
    return (move_cursor(cache) ? pincache_lookup : lookup_slow)(cache, addr, length, flags, lease);
}

int pincache_lookup(struct pincache *cache, const void *addr, size_t length, unsigned flags,
                    struct pincache_lease **lease)
{
    return fast_path(cache, addr, length, flags, lease, lookup_slow, lookup_next_slot);
}

int pincache_acquire_tagged(struct pincache *cache, const void *addr, size_t length, unsigned flags, uint64_t tag,
                            void *arg, struct pincache_lease **lease)
{
    return tag ? acquire(cache, &(struct request){(uintptr_t)addr, length, flags, tag, arg}, lease) : -EINVAL;
}

int pincache_lookup_tagged(struct pincache *cache, const void *addr, size_t length, unsigned flags, uint64_t tag,
                           struct pincache_lease **lease)
{
    return tag ? lookup(cache, &(struct request){(uintptr_t)addr, length, flags, tag, NULL}, lease) : -EINVAL;
}
