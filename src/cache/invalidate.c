/*
 * Invalidation.
 *
 * It may run inside malloc, in a signal handler, or on the monitor's thread while every unmapping thread waits for it.
 * So it reads as a guest, allocates nothing, takes no lock and calls no backend. Others take the dead out of the tree.
 */
#include "cache/cache.h"
#include "cache/roster.h"
#include "rcu/read.h"
#include "tree/walk.h"

/* One walk for kill_range(). Returns whether it met a record that a merge has absorbed, dead or alive. */
static bool kill_once(struct pincache *cache, uintptr_t first, uintptr_t last, uint64_t only)
{
    uint64_t killed = 0, seen = 0;
    struct walk walk;

    walk_overlapping(&walk, tree_root(&cache->tree), first, last);
    while (walk_next(&walk)) {
        struct record *const record = walk.at.value;

        WEAK_POINT("before-kill");
        if ((atomic_load_explicit(&record->state, memory_order_relaxed) & only) != only)
            continue;
        killed += region_kill(cache, record, RECORD_ALIVE);
        /* Pairs with absorb() in merge.c. The record is dead by now, so no mark that counts can come later. */
        seen |= atomic_load_explicit(&record->state, memory_order_seq_cst);
    }
    if (killed) {
        count_up(&cache->counts.invalidations, killed);
        reclaim_announce(cache);
    }
    return seen & RECORD_ABSORBED;
}

/*
 * Kill the records that overlap [first, last] and have all the flags in @only. The caller is a guest.
 *
 * A merge may have carried these pages into a record that the walk's snapshot lacks. Then it walks again.
 */
static void kill_range(struct pincache *cache, uintptr_t first, uintptr_t last, uint64_t only)
{
    uint64_t merges;

    /* Both loads pair with the addition in merge_absorb(). */
    do
        merges = atomic_load_explicit(&cache->merging.begun, memory_order_seq_cst);
    while (kill_once(cache, first, last, only) &&
           atomic_load_explicit(&cache->merging.begun, memory_order_seq_cst) != merges);
}

static void kill_everywhere(uintptr_t first, uintptr_t last, uint64_t only)
{
    const struct guest guest = guest_enter();

    for (struct pincache *cache = roster_next(NULL); cache; cache = roster_next(cache))
        if (!only || cache->settings.monitor == PINCACHE_MONITOR_KERNEL)
            kill_range(cache, first, last, only);
    guest_leave(guest);
}

static uintptr_t clamped_last(const void *addr, size_t length)
{
    return length - 1 > UINTPTR_MAX - (uintptr_t)addr ? UINTPTR_MAX : (uintptr_t)addr + (length - 1);
}

void pincache_invalidate(struct pincache *cache, const void *addr, size_t length)
{
    if (!length || cache_check(cache))
        return;

    const struct guest guest = guest_enter();
    kill_range(cache, (uintptr_t)addr, clamped_last(addr, length), 0);
    guest_leave(guest);
}

void pincache_invalidate_all(const void *addr, size_t length)
{
    if (length)
        kill_everywhere((uintptr_t)addr, clamped_last(addr, length), 0);
}

void invalidate_watched(uintptr_t first, uintptr_t last)
{
    kill_everywhere(first, last, RECORD_WATCHED);
}
