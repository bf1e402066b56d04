#include "cache/publish.h"

#include "cache/backend.h"
#include "cache/cache.h"
#include "cache/merge.h"
#include "tree/walk.h"

enum {
    /* A miss deletes up to this many dead neighbours, so that they do not pile up at a busy address. */
    MAX_DEAD = 4,
    /* A miss looks at no more neighbours than this at each end, as thousands of regions may overlap its own. */
    MAX_NEIGHBOURS = 32,
    /* See first_flags(). */
    MANY_REGIONS = 4096,
};

/* The record that is to be published. */
struct plan {
    const struct request *request;
    enum kind kind;
    unsigned access;
    struct interval range, hull;
    uint64_t flags;
    bool counted;
    uint64_t isolated_in; /* as for publish() */
};

static unsigned rights_of(unsigned flags)
{
    const bool written = flags & (PINCACHE_REMOTE_WRITE | PINCACHE_REMOTE_ATOMIC);

    return (flags & RIGHTS) | (written ? PINCACHE_LOCAL_WRITE : 0);
}

static uint64_t first_flags(const struct pincache *cache, const struct plan *plan)
{
    /* The fast path has no fence, compares no tag, tells no sanitizer, and does not reject an address of NULL. */
    const bool slow = cache->hazards.fenced || plan->kind == KIND_TAGGED || cache->counted_only || !plan->range.base;
    /*
     * A large cache that has never evicted probably never will, so its records start as if they had been hit. Otherwise
     * the locked writes of first hits would halve the speed of a pass over all its regions.
     */
    const bool premark = count_of(&cache->quota.charged.regions) > MANY_REGIONS && !count_of(&cache->counts.evictions);

    return plan->flags | (slow ? RECORD_SLOW_PATH : 0) | (premark && plan->kind != KIND_ONCE ? RECORD_USED : 0);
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
    watch_hull(record);
    return record;
}

/* What lies around a record that is to be published, in one snapshot. */
struct neighbours {
    struct merge_sources sources;
    struct interval dead[MAX_DEAD];
    size_t dead_count;
    bool any_overlap;        /* whether an overlapping record stays in the tree */
    void *swept[NODE_SLOTS]; /* dead records that draft_sweep() took from the staging leaf */
    int swept_count;
};

static bool is_dead(const void *record)
{
    return !(record_state(record) & RECORD_ALIVE);
}

/* Sort the first few records that overlap [first, last] into @near. Returns whether there were no more. */
static bool scan_neighbours(struct neighbours *near, const struct node *root, const struct plan *plan, uintptr_t first,
                            uintptr_t last)
{
    struct walk walk;

    walk_overlapping(&walk, root, first, last);
    for (unsigned count = 0; walk_next(&walk); count++) {
        if (count == MAX_NEIGHBOURS)
            return false;
        const bool alive = !is_dead(walk.at.value);
        if (alive)
            merge_consider(&near->sources, plan->range, plan->kind, plan->access, walk.at.value);
        if (!alive && near->dead_count < MAX_DEAD)
            near->dead[near->dead_count++] = walk.at;
        else
            near->any_overlap |= walk.at.base <= plan->range.bound && walk.at.bound >= plan->range.base;
    }
    return true;
}

static void find_neighbours(struct neighbours *near, const struct node *root, const struct plan *plan)
{
    const uintptr_t above = plan->range.bound + 1;

    near->sources = (struct merge_sources){0};
    near->dead_count = 0;
    near->any_overlap = false;
    if (tree_version(root) == plan->isolated_in)
        return;
    /* The range grows by a byte at each end, to take in the regions that only touch it. */
    if (unlikely(!scan_neighbours(near, root, plan, plan->range.base - (plan->range.base != 0), above))) {
        near->any_overlap = true;
        scan_neighbours(near, root, plan, above, above);
    }
}

/* Delete the dead neighbours in @draft, and insert @record. Returns false if memory ran out. */
static bool draft_record(struct draft *draft, struct record *record, struct neighbours *near)
{
    for (size_t i = 0; i < near->dead_count; i++) {
        if (!draft_can_edit(draft, 2)) {
            near->dead_count = i;
            near->any_overlap = true;
        } else if (draft_delete(draft, near->dead[i]) == -ENOMEM) {
            return false;
        }
    }
    near->swept_count = draft_sweep(draft, is_dead, near->swept);
    if (near->swept_count < 0 || draft_insert(draft, record_interval(record)))
        return false;
    if (!near->any_overlap && !(record_state(record) & RECORD_MERGED))
        draft_note_alone(draft, record_interval(record));
    return true;
}

/* Put @record in the tree, retrying if another writer commits first. If memory runs out, free it and return false. */
static bool commit_record(struct draft *draft, struct record *record, const struct plan *plan, struct neighbours *near)
{
    while (draft_record(draft, record, near)) {
        if (draft_commit(draft)) {
            /* The draft's read section keeps these records from being reused. */
            for (size_t i = 0; i < near->dead_count; i++)
                record_left_tree(near->dead[i].value);
            for (int i = 0; i < near->swept_count; i++)
                record_left_tree(near->swept[i]);
            return true;
        }
        draft_restart(draft);
        find_neighbours(near, draft->base, plan);
    }
    unwatch_hull(record);
    record_abandon(record);
    draft_defer(draft, &record->cache->records, &record->slab);
    return false;
}

static struct publication publish_in_tree(struct pincache *cache, struct plan *plan, bool may_merge)
{
    struct publication published = {0};
    struct neighbours near;
    struct draft draft;

    draft_open(&draft, &cache->tree);
    draft_restart(&draft);
    find_neighbours(&near, draft.base, plan);
    const struct merge_sources sources = near.sources;
    if (may_merge && (sources.below || sources.above))
        published.added = merge_widen(cache, &sources, &plan->range, &plan->hull);
    plan->flags = published.added ? RECORD_MERGED : 0;

    struct record *const record = new_record(cache, plan);
    if (record && commit_record(&draft, record, plan, &near)) {
        published.record = record;
        published.sources_live = !published.added || merge_absorb(&sources);
        published.alone_in = published.added || near.any_overlap ? NULL : draft.root;
    }
    draft_close(&draft);
    if (published.record)
        hints_add(&cache->hints, record, &cache->tree, count_of(&cache->quota.charged.regions));
    return published;
}

struct publication publish(struct pincache *cache, const struct request *request, enum kind kind, bool may_merge,
                           bool counted, uint64_t isolated_in)
{
    const struct interval bytes = request_bytes(request);
    struct plan plan = {
        .request = request,
        .kind = kind,
        .access = rights_of(request->flags | cache->settings.access),
        .range = kind == KIND_ONCE || kind == KIND_TAGGED ? bytes : cache_pages(cache, bytes),
        .hull = bytes,
        .counted = counted,
        .isolated_in = isolated_in,
    };

    if (kind != KIND_ONCE)
        return publish_in_tree(cache, &plan, may_merge);
    const struct srcu_reader reader = srcu_read_lock();
    struct record *const record = new_record(cache, &plan);
    srcu_read_unlock(reader);
    return (struct publication){.record = record, .sources_live = true};
}
