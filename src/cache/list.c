#include "cache/list.h"

#include "cache/cache.h"

/* Links are seq_cst on both sides, as rcu/srcu.h demands. */
struct list {
    _Atomic(struct pincache *) first;
    pthread_mutex_t lock; /* for writers, and for moving a cursor */
};

FORK_WIPED(struct list, list);

static struct pincache *follow(_Atomic(struct pincache *) const *link)
{
    return atomic_load_explicit(link, memory_order_seq_cst);
}

void list_add(struct pincache *cache)
{
    pthread_mutex_lock(&list->lock);
    atomic_store_explicit(&cache->next, follow(&list->first), memory_order_relaxed);
    atomic_store_explicit(&list->first, cache, memory_order_seq_cst);
    pthread_mutex_unlock(&list->lock);
}

void list_remove(struct pincache *cache)
{
    _Atomic(struct pincache *) *link = &list->first;

    pthread_mutex_lock(&list->lock);
    while (follow(link) != cache)
        link = &follow(link)->next;
    atomic_store_explicit(link, follow(&cache->next), memory_order_seq_cst);
    pthread_mutex_unlock(&list->lock);
    srcu_synchronize();
}

struct pincache *list_next(const struct pincache *cache)
{
    return follow(cache ? &cache->next : &list->first);
}

bool list_next_sibling(const struct pincache *cache, struct sibling_cursor *cursor)
{
    const struct sibling_cursor last = *cursor;
    struct pincache *other = last.sibling;

    pthread_mutex_lock(&list->lock);
    while ((other = list_next(other))) {
        const uint64_t flags = other->settings.backend.flags;

        if (other == cache || !(flags & PINCACHE_BACKEND_MEMLOCK) || flags & PINCACHE_BACKEND_OWN_THREADS)
            continue;
        if (reclaim_enter(&other->reclaim, &cursor->ticket))
            break;
        /* It is closing. If this acquire load shows no regions left, their unpins are visible too. */
        cursor->any_closing |= total_read(&other->quota.charged, MEMORY_HOST).regions != 0;
    }
    pthread_mutex_unlock(&list->lock);
    if (last.sibling)
        reclaim_leave(&last.sibling->reclaim, last.ticket);
    cursor->sibling = other;
    return other != NULL;
}
