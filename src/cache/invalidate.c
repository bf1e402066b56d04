/*
 * Invalidation.
 *
 * It may run inside malloc, in a signal handler, or on the monitor's thread while every unmapping thread waits for it.
 * So it reads as a guest, allocates nothing, takes no lock and calls no backend. Others take the dead out of the tree.
 */
#include "cache/invalidate.h"

#include "cache/cache.h"
#include "cache/region.h"
#include "cache/roster.h"
#include "rcu/read.h"
#include "tree/walk.h"

static bool is_in(const struct node *root, struct interval sought)
{
    struct walk walk;

    walk_covering(&walk, root, sought.base, sought.bound);
    while (walk_next(&walk))
        if (walk.at.value == sought.value)
            return true;
    return false;
}

/*
 * Kill the records that overlap [first, last] and have all the flags in @only. The caller is a guest.
 *
 * If one is marked absorbed, a merge may have carried its pages into a record that the snapshot lacks, so it walks
 * again. A record that the last walk met was dead before this snapshot was taken, and its mark is no news.
 */
static void kill_range(struct pincache *cache, uintptr_t first, uintptr_t last, uint64_t only)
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
            if ((atomic_load_explicit(&record->state, memory_order_relaxed) & only) != only)
                continue;
            killed += region_kill(cache, record, RECORD_ALIVE);
            /* Pairs with absorb() in merge.c. The record is dead by now, so no mark that counts can come later. */
            const bool absorbed = atomic_load_explicit(&record->state, memory_order_seq_cst) & RECORD_ABSORBED;
            again = again || (absorbed && !is_in(walked, walk.at));
        }
        walked = root;
    }
    if (killed) {
        count_up(&cache->counts.invalidations, killed);
        reclaim_announce(cache);
    }
}

static void kill_everywhere(uintptr_t first, uintptr_t last, uint64_t only)
{
    const struct srcu_reader guest = srcu_read_lock();

    for (struct pincache *cache = roster_next(NULL); cache; cache = roster_next(cache))
        if (!only || cache->settings.monitor == PINCACHE_MONITOR_KERNEL)
            kill_range(cache, first, last, only);
    srcu_read_unlock(guest);
}

static uintptr_t clamped_last(const void *addr, size_t length)
{
    return length - 1 > UINTPTR_MAX - (uintptr_t)addr ? UINTPTR_MAX : (uintptr_t)addr + (length - 1);
}

void pincache_invalidate(struct pincache *cache, const void *addr, size_t length)
{
    if (!length || cache_check(cache))
        return;

    const struct srcu_reader guest = srcu_read_lock();
    kill_range(cache, (uintptr_t)addr, clamped_last(addr, length), 0);
    srcu_read_unlock(guest);
}

void pincache_invalidate_all(const void *addr, size_t length)
{
    if (length)
        kill_everywhere((uintptr_t)addr, clamped_last(addr, length), 0);
}

void invalidate_watched(enum monitor_event event, uintptr_t first, uintptr_t last)
{
    (void)event;
    kill_everywhere(first, last, RECORD_WATCHED);
}
