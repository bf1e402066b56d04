#include "cache/roster.h"

#include "cache/cache.h"
#include "rcu/read.h"

/* Links are seq_cst on both sides, for the guests (see rcu/read.h). */
struct roster {
    _Atomic(struct pincache *) first;
    pthread_mutex_t lock;
};

FORK_WIPED(struct roster, roster);

static struct pincache *follow(_Atomic(struct pincache *) const *link)
{
    return atomic_load_explicit(link, memory_order_seq_cst);
}

void roster_add(struct pincache *cache)
{
    pthread_mutex_lock(&roster->lock);
    atomic_store_explicit(&cache->next, follow(&roster->first), memory_order_relaxed);
    atomic_store_explicit(&roster->first, cache, memory_order_seq_cst);
    pthread_mutex_unlock(&roster->lock);
}

void roster_remove(struct pincache *cache)
{
    _Atomic(struct pincache *) *link = &roster->first;

    pthread_mutex_lock(&roster->lock);
    while (follow(link) != cache)
        link = &follow(link)->next;
    atomic_store_explicit(link, follow(&cache->next), memory_order_seq_cst);
    pthread_mutex_unlock(&roster->lock);
    srcu_synchronize();
}

struct pincache *roster_next(const struct pincache *cache)
{
    return follow(cache ? &cache->next : &roster->first);
}

bool roster_visit(const struct pincache *cache, struct visit *visit)
{
    const struct visit last = *visit;
    struct pincache *other = last.sibling;

    pthread_mutex_lock(&roster->lock);
    while ((other = roster_next(other))) {
        const uint64_t flags = other->backend.flags;

        if (other == cache || !(flags & PINCACHE_BACKEND_MEMLOCK) || flags & PINCACHE_BACKEND_OWN_THREADS)
            continue;
        if (reclaim_enter(other, &other->reclaim.visitors, &visit->ticket))
            break;
        /* Pairs with room_give_back(): if the regions are gone, so are their unpins counted. */
        visit->any_closing |= atomic_load_explicit(&other->room.regions, memory_order_acquire) != 0;
    }
    pthread_mutex_unlock(&roster->lock);
    if (last.sibling)
        two_phase_leave(&last.sibling->reclaim.visitors, last.ticket);
    visit->sibling = other;
    return other != NULL;
}
