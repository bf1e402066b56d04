#include "cache/publish.h"

#include "cache/backend.h"
#include "cache/cache.h"
#include "cache/merge.h"
#include "tree/walk.h"

enum {
    /* One miss takes this many dead records out of the tree, so that searches at a busy address do not wade in them. */
    SWEEP = 4,
    /* It looks at no more neighbours than this from each end, as thousands of windows may overlap it. */
    NEIGHBOURS = 32,
    /* A cache with this many regions that has never evicted may never do so. */
    ROOMY = 4096,
};

/* The record that is to be made. */
struct plan {
    const struct request *request;
    enum kind kind;
    unsigned access;
    struct interval range, hull;
    uint64_t flags;
    bool counted;
    uint64_t clear_in; /* as for publish() */
};

static unsigned rights_of(unsigned flags)
{
    const bool written = flags & (PINCACHE_REMOTE_WRITE | PINCACHE_REMOTE_ATOMIC);

    return (flags & RIGHTS) | (written ? PINCACHE_LOCAL_WRITE : 0);
}

static uint64_t first_flags(const struct pincache *cache, const struct plan *plan)
{
    /* The fast path has no fence, compares no tag, tells no sanitizer, and would take NULL for a valid address. */
    const bool slow = cache->hazards.fenced || plan->kind == KIND_TAGGED || cache->counted_only || !plan->range.base;
    /* In a roomy cache, the locked writes of first hits would halve the speed of a pass over all its regions. */
    const bool roomy = count_of(&cache->quota.charged.regions) > ROOMY && !count_of(&cache->counts.evictions);

    return plan->flags | (slow ? RECORD_SLOW_PATH : 0) | (roomy && plan->kind != KIND_ONCE ? RECORD_USED : 0);
}

/* Inside an SRCU section. */
static struct record *new_record(struct pincache *cache, const struct plan *plan)
{
    const struct request *const request = plan->request;
    struct record *const record = slab_alloc(&cache->records);

    if (!record)
        return NULL;
    record->cache = cache;
    record->unused_head = (uint16_t)(plan->hull.base - plan->range.base);
    record->unused_tail = (uint16_t)(plan->range.bound - plan->hull.bound);
    record->kind = plan->kind & 7;
    record->device = request_memory(request) == MEMORY_DEVICE;
    record->eager = plan->kind == KIND_ONCE &&
                    (request->flags & PINCACHE_UNCACHED || cache->settings.reclaim == PINCACHE_RECLAIM_THREAD);
    record->stuck = false;
    record->region = (struct pincache_region){
        .addr = (void *)plan->range.base,
        .length = plan->range.bound - plan->range.base + 1,
        .access = plan->access,
        .tag = request->tag,
        .arg = request->arg,
    };
    record_init(record, first_flags(cache, plan), plan->counted);
    backend_watch(record);
    return record;
}

/* What lies around a record that is to be made, in one snapshot. */
struct neighbours {
    struct merge_sources sources;
    struct interval dead[SWEEP];
    size_t dead_count;
    bool any_overlap;        /* whether any that overlap it would be left */
    void *swept[NODE_SLOTS]; /* dead records from elsewhere that leave the tree with those */
    int swept_count;
};

static bool is_dead(const void *record)
{
    return !(record_state(record) & RECORD_ALIVE);
}

/* Look at the first few records that overlap [first, last]. Returns whether those were all. */
static bool meet(struct neighbours *met, const struct node *root, const struct plan *plan, uintptr_t first,
                 uintptr_t last)
{
    struct walk walk;

    walk_overlapping(&walk, root, first, last);
    for (unsigned count = 0; walk_next(&walk); count++) {
        if (count == NEIGHBOURS)
            return false;
        const bool alive = !is_dead(walk.at.value);
        if (alive)
            merge_consider(&met->sources, plan->range, plan->kind, plan->access, walk.at.value);
        if (!alive && met->dead_count < SWEEP)
            met->dead[met->dead_count++] = walk.at;
        else
            met->any_overlap |= walk.at.base <= plan->range.bound && walk.at.bound >= plan->range.base;
    }
    return true;
}

static void find_neighbours(struct neighbours *met, const struct node *root, const struct plan *plan)
{
    const uintptr_t above = plan->range.bound + 1;

    met->sources = (struct merge_sources){0};
    met->dead_count = 0;
    met->any_overlap = false;
    if (tree_version(root) == plan->clear_in)
        return;
    if (unlikely(!meet(met, root, plan, plan->range.base - (plan->range.base != 0), above))) {
        met->any_overlap = true;
        meet(met, root, plan, above, above);
    }
}

/* Returns false if memory ran out. */
static bool draft_record(struct draft *draft, struct record *record, struct neighbours *met)
{
    for (size_t i = 0; i < met->dead_count; i++) {
        if (!draft_has_room_for(draft, 2)) {
            met->dead_count = i;
            met->any_overlap = true;
        } else if (draft_delete(draft, met->dead[i]) == -ENOMEM) {
            return false;
        }
    }
    met->swept_count = draft_sweep(draft, is_dead, met->swept);
    if (met->swept_count < 0 || draft_insert(draft, record_interval(record)))
        return false;
    if (!met->any_overlap && !(record_state(record) & RECORD_MERGED))
        draft_note_alone(draft, record_interval(record));
    return true;
}

/* Put @record in the tree, in place of the dead that were @met. Returns false if memory ran out. */
static bool commit_record(struct draft *draft, struct record *record, const struct plan *plan, struct neighbours *met)
{
    while (draft_record(draft, record, met)) {
        if (draft_commit(draft)) {
            /* The draft's read section keeps them from being reused. */
            for (size_t i = 0; i < met->dead_count; i++)
                record_left_tree(met->dead[i].value);
            for (int i = 0; i < met->swept_count; i++)
                record_left_tree(met->swept[i]);
            return true;
        }
        draft_restart(draft);
        find_neighbours(met, draft->base, plan);
    }
    backend_unwatch(record);
    record_abandon(record);
    draft_defer(draft, &record->cache->records, &record->slab);
    return false;
}

static struct publication publish_in_tree(struct pincache *cache, struct plan *plan, bool may_merge)
{
    struct publication made = {0};
    struct neighbours met;
    struct draft draft;

    draft_open(&draft, &cache->tree);
    draft_restart(&draft);
    find_neighbours(&met, draft.base, plan);
    const struct merge_sources sources = met.sources;
    if (may_merge && (sources.below || sources.above))
        made.added = merge_widen(cache, &sources, &plan->range, &plan->hull);
    plan->flags = made.added ? RECORD_MERGED : 0;

    struct record *const record = new_record(cache, plan);
    if (record && commit_record(&draft, record, plan, &met)) {
        made.record = record;
        made.sources_live = !made.added || merge_absorb(&sources);
        made.alone_in = made.added || met.any_overlap ? NULL : draft.root;
    }
    draft_close(&draft);
    if (made.record)
        hints_add(&cache->hints, record, &cache->tree, count_of(&cache->quota.charged.regions));
    return made;
}

struct publication publish(struct pincache *cache, const struct request *request, enum kind kind, bool may_merge,
                           bool counted, uint64_t clear_in)
{
    const struct interval bytes = request_bytes(request);
    struct plan plan = {
        .request = request,
        .kind = kind,
        .access = rights_of(request->flags | cache->settings.access),
        .range = kind == KIND_ONCE || kind == KIND_TAGGED ? bytes : cache_pages(cache, bytes),
        .hull = bytes,
        .counted = counted,
        .clear_in = clear_in,
    };

    if (kind != KIND_ONCE)
        return publish_in_tree(cache, &plan, may_merge);
    const struct srcu_reader reader = srcu_read_lock();
    struct record *const record = new_record(cache, &plan);
    srcu_read_unlock(reader);
    return (struct publication){.record = record, .sources_live = true};
}
