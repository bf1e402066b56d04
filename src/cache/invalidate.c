/*
 * Invalidation, and the list of open caches that it walks.
 *
 * It may run inside malloc, in a signal handler, or on the monitor's thread while every unmapping thread waits for it.
 * So it reads as a guest, allocates nothing, takes no lock and calls no backend. Others take the dead out of the tree.
 */
#include "cache/cache.h"
#include "rcu/read.h"
#include "tree/walk.h"

/* Guests read it without the lock. Links are seq_cst on both sides (see rcu/read.h). A child starts with none. */
struct open_caches {
    _Atomic(struct pincache *) first;
    pthread_mutex_t lock;
};

FORK_WIPED(struct open_caches, open_caches);

static struct pincache *follow(_Atomic(struct pincache *) const *link)
{
    return atomic_load_explicit(link, memory_order_seq_cst);
}

void cache_enlist(struct pincache *cache)
{
    pthread_mutex_lock(&open_caches->lock);
    atomic_store_explicit(&cache->next, follow(&open_caches->first), memory_order_relaxed);
    atomic_store_explicit(&open_caches->first, cache, memory_order_seq_cst);
    pthread_mutex_unlock(&open_caches->lock);
}

void cache_delist(struct pincache *cache)
{
    _Atomic(struct pincache *) *link = &open_caches->first;

    pthread_mutex_lock(&open_caches->lock);
    while (follow(link) != cache)
        link = &follow(link)->next;
    atomic_store_explicit(link, follow(&cache->next), memory_order_seq_cst);
    pthread_mutex_unlock(&open_caches->lock);
    guests_wait();
}

/* Kill the records that overlap [first, last] and have all the flags in @only. The caller is a guest. */
static void kill_range(struct pincache *cache, uintptr_t first, uintptr_t last, uint64_t only)
{
    uint64_t killed = 0;
    struct walk walk;

    walk_overlapping(&walk, tree_root(&cache->tree), first, last);
    while (walk_next(&walk)) {
        struct record *const record = walk.at.value;

        WEAK_POINT("before-kill");
        if ((atomic_load_explicit(&record->state, memory_order_relaxed) & only) == only)
            killed += region_kill(cache, record, RECORD_ALIVE);
    }
    if (killed) {
        count_up(&cache->counts.invalidations, killed);
        reclaim_announce(cache);
    }
}

static void kill_everywhere(uintptr_t first, uintptr_t last, uint64_t only)
{
    const struct guest guest = guest_enter();

    for (struct pincache *cache = follow(&open_caches->first); cache; cache = follow(&cache->next))
        if (!only || cache->config.monitor == PINCACHE_MONITOR_KERNEL)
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
