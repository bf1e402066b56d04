#include "cache/publish.h"

#include "cache/evict.h"
#include "rcu/read.h"
#include "tree/walk.h"

/* How many dead records one miss takes out of the tree, so that searches at a busy address do not wade through them. */
enum { SWEEP = 4 };

static unsigned rights_of(unsigned flags)
{
    const bool written = flags & (PINCACHE_REMOTE_WRITE | PINCACHE_REMOTE_ATOMIC);

    return (flags & RIGHTS) | (written ? PINCACHE_LOCAL_WRITE : 0);
}

/* Inside a read section. */
static struct record *new_record(struct pincache *cache, const struct request *request, struct interval range,
                                 uint64_t flags)
{
    struct record *const record = slab_alloc(&cache->tree.arena.items);

    if (!record)
        return NULL;
    record->region = (struct pincache_region){
        .addr = (void *)range.base,
        .length = range.bound - range.base + 1,
        .access = rights_of(request->flags),
        .tag = request->tag,
        .arg = request->arg,
    };
    if (cache->slots.fenced || !range.base)
        flags |= RECORD_ODD;
    /* Pairs with state_of() in census.c. */
    atomic_store_explicit(&record->state, flags | RECORD_PINNING | record->region.access, memory_order_release);
    return record;
}

struct record *publish_once(struct pincache *cache, const struct request *request, bool eager)
{
    const uint64_t flags = RECORD_ONCE | RECORD_LEASE | (eager ? RECORD_EAGER : 0);

    const struct srcu_reader guest = srcu_read_lock();
    struct record *const record = new_record(cache, request, range_of(cache, request, flags), flags);
    srcu_read_unlock(guest);
    if (record)
        atomic_store_explicit(&record->link.next, cache, memory_order_relaxed);
    return record;
}

/* What lies around a request, in one version of the tree. */
struct survey {
    struct donors donors;
    struct interval dead[SWEEP];
    size_t count;
    bool others; /* whether any that overlap would be left */
};

static void survey(struct survey *met, const struct node *root, struct interval range, unsigned access)
{
    struct walk walk;

    met->donors = (struct donors){0};
    met->count = 0;
    met->others = false;
    walk_overlapping(&walk, root, range.base - (range.base != 0), range.bound + 1);
    while (walk_next(&walk)) {
        struct record *const other = walk.at.value;
        const bool alive = atomic_load_explicit(&other->state, memory_order_relaxed) & RECORD_ALIVE;

        if (alive)
            merge_consider(&met->donors, range, access, other);
        if (!alive && met->count < SWEEP)
            met->dead[met->count++] = walk.at;
        else
            met->others |= walk.at.base <= range.bound && walk.at.bound >= range.base;
    }
}

static bool draft_record(struct draft *draft, struct record *record, struct survey *met)
{
    if (draft_insert(draft, record_interval(record)))
        return false;
    for (size_t i = 0; i < met->count; i++) {
        if (!draft_has_room(draft)) {
            met->count = i;
            met->others = true;
        } else if (draft_delete(draft, met->dead[i])) {
            return false;
        }
    }
    return true;
}

/* Put @record in the tree, in place of the dead that were @met. Returns false if memory ran out. */
static bool commit_record(struct draft *draft, struct record *record, struct survey *met)
{
    while (draft_record(draft, record, met)) {
        if (draft_commit(draft)) {
            /* Pairs with unlink_some() in reclaim.c. The draft's read section keeps them from being reused. */
            for (size_t i = 0; i < met->count; i++)
                atomic_fetch_and_explicit(&((struct record *)met->dead[i].value)->state, ~RECORD_IN_TREE,
                                          memory_order_release);
            return true;
        }
        draft_restart(draft);
        survey(met, draft->base, record_interval(record), record->region.access);
    }
    atomic_store_explicit(&record->state, 0, memory_order_relaxed);
    draft_defer_item(draft, &record->link);
    return false;
}

struct attempt publish_pending(struct pincache *cache, const struct request *request, uint64_t kind, bool may_merge)
{
    const struct interval asked = range_of(cache, request, kind);
    struct interval range = asked;
    struct attempt attempt = {0};
    struct survey met;
    struct draft draft;

    draft_open(&draft, &cache->tree);
    draft_restart(&draft);
    survey(&met, draft.base, asked, rights_of(request->flags));

    const struct donors donors = met.donors;
    const bool wide = may_merge && (donors.below || donors.above) && merge_widen(cache, &donors, &range);
    const uint64_t flags = kind | RECORD_PENDING | RECORD_IN_TREE | evict_reprieves(cache) | (wide ? RECORD_MERGED : 0);
    struct record *const record = new_record(cache, request, range, flags);
    attempt.added = (range.bound - range.base) - (asked.bound - asked.base);
    if (record && commit_record(&draft, record, &met)) {
        attempt.record = record;
        attempt.absorbed = !wide || merge_absorb(&donors);
        attempt.alone_in = wide || met.others ? NULL : draft.root;
    }
    draft_close(&draft);
    return attempt;
}
