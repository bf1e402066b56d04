/*
 * Invalidation marks records dead, and leaves it to others to unpin them and take them out of the tree.
 *
 * It may run inside malloc, in a signal handler, or on the monitor's thread while every unmapping thread waits for it.
 * So it is an SRCU reader, and it allocates nothing, takes no lock and calls no backend.
 */
#include "cache/invalidate.h"

#include "cache/cache.h"
#include "cache/list.h"
#include "tree/walk.h"

/* After this many regions of its own tag, invalidate_other_tags() skips ahead to the end of them. */
enum { OWN_TAG_STEPS = 16 };

/* Whether an invalidation of [first, last] for @cause concerns @record, which overlaps that range. */
static bool concerns(struct record *record, uintptr_t first, uintptr_t last, enum cause cause)
{
    if (cause == CAUSE_BLOCK_FREED)
        return record->kind == KIND_HOOKS && record_hull(record).base <= last && first <= record_hull(record).bound;
    return cause != CAUSE_PAGES_LOST || record->kind == KIND_KERNEL || record->kind == KIND_HOOKS;
}

/* Whether the snapshot @root has @sought. */
static bool is_in(const struct node *root, struct interval sought)
{
    struct walk walk;

    walk_covering(&walk, root, sought.base, sought.bound);
    while (walk_next(&walk))
        if (walk.at.value == sought.value)
            return true;
    return false;
}

static void announce(struct pincache *cache, uint64_t killed)
{
    if (killed) {
        count_up(&cache->counts.invalidations, killed);
        reclaim_announce(&cache->reclaim);
    }
}

/*
 * Kill the records in [first, last] that @cause concerns. The caller is in an SRCU section.
 *
 * If a record is marked absorbed, a merge may have carried its pages into a record that our snapshot lacks, so we walk
 * a newer snapshot. A mark on a record that the previous snapshot had too is no reason for another walk: we killed that
 * record before taking this snapshot, so any merge from it is already in this one. That is why the loop ends.
 */
static void kill_range(struct pincache *cache, uintptr_t first, uintptr_t last, enum cause cause)
{
    const struct node *walked = NULL;
    uint64_t killed = 0;

    for (bool again = true; again;) {
        const struct node *const root = tree_root(&cache->tree);
        struct walk walk;

        again = false;
        walk_overlapping(&walk, root, first, last);
        while (walk_next(&walk)) {
            struct record *const record = walk.at.value;

            WEAK_POINT("before-kill");
            if (!concerns(record, first, last, cause))
                continue;
            killed += reclaim_kill(cache, record, RECORD_ALIVE, cause);
            /* Pairs with record_absorb(). The record is dead by now, so a merge that marks it later gives up. */
            const bool absorbed = record_state_in_order(record) & RECORD_ABSORBED;
            again = again || (absorbed && !is_in(walked, walk.at));
        }
        walked = root;
    }
    announce(cache, killed);
}

static void kill_everywhere(uintptr_t first, uintptr_t last, enum cause cause)
{
    const struct srcu_reader reader = srcu_read_lock();

    for (struct pincache *cache = list_next(NULL); cache; cache = list_next(cache))
        if (cause == CAUSE_INVALIDATED || cache->hooks || (cache->kernel && cause == CAUSE_PAGES_LOST))
            kill_range(cache, first, last, cause);
    srcu_read_unlock(reader);
}

void invalidate_on_event(enum monitor_event event, uintptr_t first, uintptr_t last)
{
    kill_everywhere(first, last, event == EVENT_BLOCK_FREED ? CAUSE_BLOCK_FREED : CAUSE_PAGES_LOST);
}

void pincache_invalidate(struct pincache *cache, const void *addr, size_t length)
{
    const uintptr_t first = (uintptr_t)addr, last = last_byte(first, length);

    if (!length || cache_check(cache))
        return;
    monitor_forget(first, last);
    const struct srcu_reader reader = srcu_read_lock();
    kill_range(cache, first, last, CAUSE_INVALIDATED);
    srcu_read_unlock(reader);
}

void pincache_invalidate_all(const void *addr, size_t length)
{
    const uintptr_t first = (uintptr_t)addr, last = last_byte(first, length);

    if (!length)
        return;
    monitor_forget(first, last);
    kill_everywhere(first, last, CAUSE_INVALIDATED);
}

static bool is_live_with(const struct record *record, uint64_t tag)
{
    return record->region.tag == tag && record_state(record) & RECORD_LIVE;
}

/* Follow a chain of live regions of @tag from the byte @end towards @last, by binary search. Returns its end. */
static uintptr_t end_of_chain(const struct node *root, uint64_t tag, uintptr_t end, uintptr_t last)
{
    struct walk walk;

    for (uintptr_t step = UINTPTR_MAX; end < last && (step = MIN(step, last - end)) > 0;) {
        walk_covering(&walk, root, end, end + step);
        if (walk_next(&walk) && is_live_with(walk.at.value, tag))
            end = walk.at.bound;
        else
            step /= 2;
    }
    return end;
}

/* Every tagged miss calls this, so no other tag overlaps a live region of ours, and the walk may skip over ours. */
void invalidate_other_tags(struct pincache *cache, const struct request *request)
{
    const struct interval bytes = request_bytes(request);
    const struct srcu_reader reader = srcu_read_lock();
    const struct node *const root = tree_root(&cache->tree);
    uint64_t killed = 0;
    struct walk walk;

    walk_overlapping(&walk, root, bytes.base, bytes.bound);
    for (unsigned own = 0; walk_next(&walk);) {
        struct record *const other = walk.at.value;

        if (other->region.tag && other->region.tag != request->tag) {
            killed += reclaim_kill(cache, other, RECORD_ALIVE, CAUSE_RETAGGED);
        } else if (is_live_with(other, request->tag) && ++own % OWN_TAG_STEPS == 0) {
            const uintptr_t end = end_of_chain(root, request->tag, walk.at.bound, bytes.bound);

            if (end >= bytes.bound)
                break;
            walk_overlapping(&walk, root, end + 1, bytes.bound);
        }
    }
    srcu_read_unlock(reader);
    announce(cache, killed);
}
