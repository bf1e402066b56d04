#include "verbs/dontfork.h"

#include <pthread.h>
#include <stdatomic.h>

/* libibverbs has exported this since 1.1, but declares it only for its providers. */
int ibv_dontfork_range(void *base, size_t size);

static bool marks_pages; /* set once, with the fork handlers */

/* The mutex guards the list. It is used only once the handlers exist, and they hold it across the fork. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, dontfork_entry) entries;

/* A listed cache may be closing. pincache_evict() is safe beside pincache_close(), and pincache_flush() is not. */
static void before_fork(void)
{
    pthread_mutex_lock(&mutex);
    for (const struct dontfork_entry *entry = LIST_FIRST(&entries); entry; entry = LIST_NEXT(entry, link))
        pincache_evict(entry->cache, SIZE_MAX);
}

static void in_parent(void)
{
    pthread_mutex_unlock(&mutex);
}

/* The child cannot use the caches that it inherits. */
static void in_child(void)
{
    LIST_INIT(&entries);
    pthread_mutex_unlock(&mutex);
}

/*
 * Learn whether libibverbs marks pages, by asking it to mark an address that cannot be mapped. If it marks pages, its
 * madvise() fails; if not, the call does nothing and succeeds. ibv_is_fork_initialized() cannot tell us, as from Linux
 * 5.12 it returns "unneeded" either way.
 *
 * Our call makes a later ibv_fork_init() fail. So it comes only after a registration, which has the same effect.
 *
 * Prepare handlers run in the reverse order of their installation. Ours is installed late, so it runs before the
 * handler of an allocator takes the locks that an unpin needs.
 */
static void add_handlers_if_needed(void)
{
    void *const nowhere = (void *)(UINTPTR_MAX << 32);

    marks_pages = ibv_dontfork_range(nowhere, 1) && pthread_atfork(before_fork, in_parent, in_child) == 0;
}

void dontfork_note_registration(struct dontfork_entry *entry)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    /* Pairs with the store below: if we return early, the cache is on the list already, or need not be. */
    if (atomic_load_explicit(&entry->checked, memory_order_acquire))
        return;
    pthread_once(&once, add_handlers_if_needed);
    if (marks_pages) {
        pthread_mutex_lock(&mutex);
        if (!entry->listed)
            LIST_INSERT_HEAD(&entries, entry, link);
        entry->listed = true;
        pthread_mutex_unlock(&mutex);
    }
    atomic_store_explicit(&entry->checked, true, memory_order_release);
}

void dontfork_forget(struct dontfork_entry *entry)
{
    if (!entry->listed)
        return;
    pthread_mutex_lock(&mutex);
    LIST_REMOVE(entry, link);
    pthread_mutex_unlock(&mutex);
}
