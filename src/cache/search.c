/* Each candidate record goes through the steps of hit.c, in the same order, with the rare cases added. */
#include "cache/search.h"

#include "base/sanitizer.h"
#include "cache/cache.h"
#include "cache/lease.h"
#include "rcu/read.h"
#include "tree/walk.h"

THREAD_LOCAL bool search_after_miss;

struct search {
    struct pincache *cache;
    const struct request *request;
    struct hazard *hazard; /* NULL if the lease is to be counted */
    struct pincache_lease *lease;
    enum search_result result;
};

static NOINLINE bool join(struct pincache *cache)
{
    /* A thread's first liburcu section takes a lock. Get that over with, so that no later lookup can block on it. */
    read_enter();
    read_leave();
    return hazard_join(&cache->hazards);
}

struct hazard *search_hazard(struct pincache *cache, const struct request *request)
{
    if (unlikely(request->async) || (unlikely(!hazard_cursor(hazard_block(&cache->hazards))) && !join(cache)))
        return NULL;
    return unlikely(cache->counted_only) ? NULL : hazard_find(hazard_block(&cache->hazards));
}

/* Whether @record serves @request, and its @state has all the flags in @life. */
static ALWAYS_INLINE bool serves(const struct record *record, uint64_t state, uint64_t life,
                                 const struct request *request)
{
    return record_state_has(state, request->flags & RIGHTS, life, life) &&
           record_covers(record, request->addr, request->length) && record->region.tag == request->tag;
}

/* The last steps of a hit on a leased record that serves @request: mark it used, and ask the kernel monitor. */
static ALWAYS_INLINE enum search_result confirm(struct record *record, uint64_t state, const struct request *request)
{
    const struct interval range = record_interval(record);

    if (unlikely((state & RECORD_USED) != RECORD_USED))
        record_note_hit(record);
    if (!(state & RECORD_WATCHED))
        return SEARCH_FOUND;
    WEAK_POINT("before-probe");
    if (!no_event_pending(request->addr, request->length, range.base, range.bound))
        return SEARCH_UNSETTLED;
    /* no_event_pending() orders this load after the kills of every event so far. */
    return record_state(record) & RECORD_LIVE ? SEARCH_FOUND : SEARCH_ABSENT;
}

/* Lease @record and keep the lease if it serves the request. Returns whether it does. */
static bool try_record(struct search *search, struct record *record)
{
    uint64_t state = record_state(record);

    if (!record_state_has(state, search->request->flags & RIGHTS, RECORD_LIVE, RECORD_LIVE) ||
        (search->result == SEARCH_UNSETTLED && state & RECORD_WATCHED))
        return false;
    if (search->hazard) {
        hazard_protect(search->hazard, record);
        hazard_fence(&search->cache->hazards);
        state = record_state(record);
        WEAK_POINT("after-hazard");
    } else if (!(state = record_try_lease(record))) {
        return false;
    }
    if (unlikely((state & (RECORD_LIVE | RECORD_EVER_HIT)) == RECORD_LIVE))
        state = record_note_first_hit(record);

    search->lease = search->hazard ? lease_of_hazard(search->hazard) : lease_of_count(record);
    const enum search_result result =
        serves(record, state, RECORD_LIVE, search->request) ? confirm(record, state, search->request) : SEARCH_ABSENT;
    if (result != SEARCH_ABSENT)
        search->result = result;
    if (result != SEARCH_FOUND)
        lease_end(search->lease);
    return result == SEARCH_FOUND;
}

static ALWAYS_INLINE bool search_hints(struct search *search, uintptr_t size_class)
{
    const uint64_t hash = hint_hash(search->request->addr, size_class, search->request->tag);
    const struct hint_bucket *const bucket = hints_bucket(&search->cache->hints, hash);

    for (uint64_t matches = hint_matches(bucket, hash); matches; matches &= matches - 1) {
        struct record *const record = hint_first(bucket, matches);

        if (record && try_record(search, record))
            return true;
    }
    return false;
}

static void walk_request(struct walk *walk, const struct pincache *cache, const struct request *request)
{
    walk_covering(walk, tree_root(&cache->tree), request->addr, request_bytes(request).bound);
}

static bool search_tree(struct search *search)
{
    const bool as_writer = search_after_miss;
    struct srcu_reader reader = {0};
    bool found = false;
    struct walk walk;

    search_after_miss = false;
    if (as_writer)
        reader = srcu_read_lock();
    else
        read_enter();
    for (walk_request(&walk, search->cache, search->request); !found && walk_next(&walk);)
        found = try_record(search, walk.at.value);
    if (as_writer)
        srcu_read_unlock(reader);
    else
        read_leave();
    return found;
}

/*
 * Make the next search like this one shorter: repair the hints, and have this thread try first the size class that has
 * worked. As its second try, a thread remembers the class of the last long region that it found through the tree.
 */
static void learn(const struct search *search, struct hazard_block *block, uintptr_t size_class, bool by_tree)
{
    struct record *const record = lease_record(search->lease);

    hints_repair(&search->cache->hints, record, search->request->addr, by_tree, count_of(&block->uses));
    if (!hazard_cursor(block))
        return;
    block->size_class = hint_in_first_page(record, search->request->addr) ? 0 : size_class;
    if (by_tree && hint_class_of(record))
        block->long_order = (uint32_t)(hint_class_of(record) % HINT_PAGE);
}

enum search_result search(struct pincache *cache, const struct request *request, struct pincache_lease **lease)
{
    if (unlikely(request->flags & PINCACHE_UNCACHED))
        return SEARCH_ABSENT;

    struct search search = {cache, request, search_hazard(cache, request), NULL, SEARCH_ABSENT};
    struct hazard_block *const block = hazard_block(&cache->hazards);
    /* A block that is out of service may be shared, or about to be adopted, so its size classes are not used. */
    const uintptr_t first_class = hazard_cursor(block) ? block->size_class : 0;
    const uintptr_t other_class = hazard_cursor(block) && !first_class ? hint_class(block->long_order) : 0;

    if (!search_hints(&search, first_class)) {
        if (other_class != first_class && search_hints(&search, other_class))
            learn(&search, block, other_class, false);
        else if (search_tree(&search))
            learn(&search, block, 0, true);
        else
            return search.result;
    } else if (first_class && hint_in_first_page(lease_record(search.lease), request->addr)) {
        learn(&search, block, 0, false);
    }
    hazard_count_any_use(&cache->hazards);
    /* Pairs with backend_pin(). */
    tsan_acquire(&lease_record(search.lease)->region);
    *lease = search.lease;
    return SEARCH_FOUND;
}

bool search_confirm(struct pincache *cache, const struct request *request, const struct pincache_lease *taken)
{
    const uint64_t hit_before = RECORD_LIVE | RECORD_EVER_HIT;
    struct record *const record = lease_record(taken);
    const uint64_t state = record_state(record);

    if (state & RECORD_SLOW_PATH || !serves(record, state, hit_before, request) ||
        confirm(record, state, request) != SEARCH_FOUND)
        return false;
    hazard_count_use(hazard_block(&cache->hazards));
    return true;
}

bool search_would_miss(const struct pincache *cache, const struct request *request, uint64_t *isolated_in)
{
    enum { MAX_STEPS = 4 };
    const struct interval pages = cache_pages(cache, request_bytes(request));
    const struct srcu_reader reader = srcu_read_lock();
    const struct node *const root = tree_root(&cache->tree);
    bool absent = pages.bound != UINTPTR_MAX;
    unsigned met = 0;
    struct walk walk;

    walk_overlapping(&walk, root, pages.base - (pages.base != 0), pages.bound + 1);
    while (absent && walk_next(&walk))
        absent = ++met <= MAX_STEPS && !(record_state(walk.at.value) & RECORD_LIVE &&
                                         record_covers(walk.at.value, request->addr, request->length));
    if (absent && !met)
        *isolated_in = tree_version(root);
    srcu_read_unlock(reader);
    return absent;
}

bool search_pending(const struct pincache *cache, const struct request *request)
{
    const struct srcu_reader reader = srcu_read_lock();
    bool found = false;
    struct walk walk;

    for (walk_request(&walk, cache, request); !found && walk_next(&walk);)
        found = serves(walk.at.value, record_state(walk.at.value), RECORD_PENDING, request);
    srcu_read_unlock(reader);
    return found && !(request->flags & PINCACHE_UNCACHED);
}
