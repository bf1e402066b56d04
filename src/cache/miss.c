/*
 * A miss: take the lease, publish a pending record, start watching, pin, and go live.
 *
 * The record is in the tree before the pin begins, so an invalidation at any moment finds it. Then the caller keeps its
 * lease and nobody else gets one. Nobody waits for a pending record, as that would be a lock held across pin: racing
 * misses both pin, and one of the two regions is retired afterwards.
 */
#include "cache/cache.h"
#include "cache/lease.h"
#include "rcu/read.h"
#include "tree/walk.h"

/* Dead records that one miss takes out of the tree, so that a busy address does not make every search wade through
 * them. */
enum { SWEEP = 4 };

static unsigned rights_of(unsigned flags)
{
    const bool written = flags & (PINCACHE_REMOTE_WRITE | PINCACHE_REMOTE_ATOMIC);

    return (flags & RIGHTS) | (written ? PINCACHE_LOCAL_WRITE : 0);
}

/* Inside a read section. */
static struct record *new_record(struct pincache *cache, const struct request *request, uint64_t flags)
{
    struct record *const record = slab_alloc(&cache->tree.arena.items);
    const size_t mask = flags & (RECORD_ONCE | RECORD_TAGGED) ? 0 : cache->page_mask;
    const uintptr_t base = request->addr & ~mask;

    if (!record)
        return NULL;
    record->region = (struct pincache_region){
        .addr = (void *)base,
        .length = ((request->addr + (request->length - 1)) | mask) - base + 1,
        .access = rights_of(request->flags),
        .tag = request->tag,
        .arg = request->arg,
    };
    atomic_store_explicit(&record->state, flags | record->region.access, memory_order_relaxed);
    return record;
}

/* The address belongs to a new allocation, so the regions of any other are stale. */
static void kill_other_tags(struct pincache *cache, const struct request *request)
{
    uint64_t killed = 0;
    struct walk walk;

    read_enter();
    walk_overlapping(&walk, tree_root(&cache->tree), request->addr, request->addr + (request->length - 1));
    while (walk_next(&walk)) {
        struct record *const other = walk.at.value;

        if (other->region.tag && other->region.tag != request->tag)
            killed += region_kill(cache, other, RECORD_ALIVE);
    }
    read_leave();
    if (killed) {
        count_up(&cache->counts.invalidations, killed);
        reclaim_announce(cache);
    }
}

static int prepare(struct pincache *cache, const struct request *request)
{
    if (unlikely(cache->closed))
        return -ESHUTDOWN;
    if (request->tag)
        kill_other_tags(cache, request);
    reclaim_help(cache);
    return 0;
}

static int pin_once(struct pincache *cache, const struct request *request, struct pincache_lease **lease)
{
    const bool eager = request->flags & PINCACHE_UNCACHED || cache->config.reclaim == PINCACHE_RECLAIM_THREAD;

    read_enter();
    struct record *const record = new_record(cache, request, RECORD_ONCE | RECORD_LEASE | (eager ? RECORD_EAGER : 0));
    read_leave();
    if (!record)
        return -ENOMEM;
    atomic_store_explicit(&record->link.next, cache, memory_order_relaxed);
    count_up(&cache->counts.uncached, 1);

    const int error = region_pin(cache, record);
    if (error) {
        atomic_fetch_sub_explicit(&record->state, RECORD_LEASE, memory_order_relaxed);
        reclaim_now(cache, record);
        return error;
    }
    atomic_fetch_or_explicit(&record->state, RECORD_PINNED, memory_order_relaxed);
    *lease = lease_of_count(record);
    return 0;
}

int miss_once(struct pincache *cache, const struct request *request, struct pincache_lease **lease)
{
    const int error = prepare(cache, request);

    return error ? error : pin_once(cache, request, lease);
}

/* What one attempt to publish a record met around it. */
struct neighbours {
    struct record *swept[SWEEP]; /* dead ones that the attempt deletes */
    size_t count;
    bool others; /* whether any are left */
};

static bool draft_record(struct draft *draft, struct record *record, struct neighbours *met)
{
    const struct interval range = record_interval(record);
    struct walk walk;

    *met = (struct neighbours){0};
    draft_restart(draft);
    if (draft_insert(draft, range))
        return false;
    walk_overlapping(&walk, draft->base, range.base, range.bound);
    while (walk_next(&walk)) {
        struct record *const other = walk.at.value;

        if (met->count == SWEEP || !draft_has_room(draft)) {
            met->others = true;
            break;
        }
        if (atomic_load_explicit(&other->state, memory_order_relaxed) & RECORD_ALIVE)
            met->others = true;
        else if (draft_delete(draft, walk.at))
            return false;
        else
            met->swept[met->count++] = other;
    }
    return true;
}

/* A pending record for @request, in the tree; or NULL. If it overlaps nothing, *@alone_in is that version, else 0. */
static struct record *publish(struct pincache *cache, const struct request *request, uint64_t kind, uint64_t *alone_in)
{
    struct neighbours met = {0};
    struct draft draft;
    bool drafted = false;

    draft_open(&draft, &cache->tree);
    struct record *const record = new_record(cache, request, kind | RECORD_PENDING | RECORD_IN_TREE);
    while (record && (drafted = draft_record(&draft, record, &met)) && !draft_commit(&draft))
        continue;
    /* Pairs with unlink_some() in reclaim.c. The draft's read section keeps these records from being reused. */
    for (size_t i = 0; drafted && i < met.count; i++)
        atomic_fetch_and_explicit(&met.swept[i]->state, ~RECORD_IN_TREE, memory_order_release);
    if (record && !drafted)
        draft_defer_item(&draft, &record->link);
    *alone_in = drafted && !met.others ? draft.version : 0;
    draft_close(&draft);
    return drafted ? record : NULL;
}

/* Nothing unpins a pending record, so its first lease needs no check. */
static struct pincache_lease *first_lease(struct pincache *cache, struct record *record)
{
    struct lease_slot *const slot = slots_find_empty(&cache->slots);

    if (slot) {
        slot_fill(&cache->slots, slot, record);
        return lease_of_slot(slot);
    }
    atomic_fetch_add_explicit(&record->state, RECORD_LEASE, memory_order_relaxed);
    return lease_of_count(record);
}

static void abandon(struct pincache *cache, struct record *record, struct pincache_lease *lease)
{
    region_kill(cache, record, RECORD_ALIVE);
    lease_end(lease);
    reclaim_now(cache, record);
}

/* Returns false if the record was invalidated while it was pending. */
static bool go_live(struct record *record)
{
    uint64_t state = atomic_load_explicit(&record->state, memory_order_relaxed), next;

    do {
        next = (state & RECORD_PENDING ? state ^ RECORD_ALIVE : state) | RECORD_PINNED;
        /* Releases the region to slot_fill(), take_count() and region_kill(). seq_cst for retire_redundant(). */
    } while (!atomic_compare_exchange_weak_explicit(&record->state, &state, next, memory_order_seq_cst,
                                                    memory_order_relaxed));
    return next & RECORD_LIVE;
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

static void retire_redundant(struct pincache *cache, struct record *record, uint64_t kind, uint64_t alone_in)
{
    const struct interval range = record_interval(record);
    struct record *loser = NULL;
    bool killed = false;
    struct walk walk;

    read_enter();
    const struct node *const root = tree_root(&cache->tree);
    walk_overlapping(&walk, root && root->version != alone_in ? root : NULL, range.base, range.bound);
    while (loser != record && walk_next(&walk)) {
        struct record *const other = walk.at.value;
        /* Pairs with go_live(): of two racing misses, at least one sees the other live. */
        const uint64_t state = atomic_load_explicit(&other->state, memory_order_seq_cst);

        if (other == record || (state & (RECORD_LIVE | RECORD_KIND)) != (RECORD_LIVE | (kind & RECORD_KIND)))
            continue;
        loser = redundant(record, other);
        killed |= loser && region_kill(cache, loser, RECORD_LIVE);
    }
    read_leave();
    if (killed)
        reclaim_announce(cache);
}

/* The flags of a cached record for @request, or RECORD_ONCE if it cannot be cached. */
static uint64_t kind_of(const struct pincache *cache, const struct request *request)
{
    if (request->tag)
        return RECORD_TAGGED;
    if (request->flags & PINCACHE_STABLE)
        return RECORD_STABLE;
    if (cache->config.monitor == PINCACHE_MONITOR_OFF)
        return RECORD_ONCE;
    return cache->config.monitor == PINCACHE_MONITOR_KERNEL ? RECORD_WATCHED : 0;
}

int miss(struct pincache *cache, const struct request *request, struct pincache_lease **lease)
{
    const uint64_t kind = kind_of(cache, request);
    int error = prepare(cache, request);

    if (error)
        return error;
    if (kind == RECORD_ONCE)
        return pin_once(cache, request, lease);
    /* Or the report of this address's last mapping could kill the new region. */
    cache_settle(cache);

    uint64_t alone_in;
    struct record *const record = publish(cache, request, kind, &alone_in);
    if (!record)
        return -ENOMEM;
    hints_add(&cache->hints, record, &cache->tree, count_of(&cache->counts.regions));
    struct pincache_lease *const held = first_lease(cache, record);
    if (kind == RECORD_WATCHED && !monitor_watch((uintptr_t)record->region.addr, record->region.length)) {
        abandon(cache, record, held);
        return pin_once(cache, request, lease);
    }

    count_up(&cache->counts.misses, 1);
    error = region_pin(cache, record);
    if (error) {
        abandon(cache, record, held);
        return error;
    }
    if (go_live(record)) {
        retire_redundant(cache, record, kind, alone_in);
    } else {
        reclaim_enqueue(cache, record);
        reclaim_announce(cache);
    }
    *lease = held;
    return 0;
}
