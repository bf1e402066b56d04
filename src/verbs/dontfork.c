#include "verbs/dontfork.h"

#include <pthread.h>
#include <stdatomic.h>

/* libibverbs has exported this since 1.1, but declares it only for its providers. */
int ibv_dontfork_range(void *base, size_t size);

static bool marks_pages; /* set once, with the fork handlers */

/* The mutex guards the list. It is used only once the handlers exist, and they hold it across the fork. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, dontfork_entry) entries;

/* pincache_evict() is the one call of its kind that may run beside pincache_close(). */
static void before_fork(void)
{
    const struct dontfork_entry *entry;

    pthread_mutex_lock(&mutex);
    LIST_FOREACH(entry, &entries, link)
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
 * Learn whether libibverbs marks pages, by asking it to mark one that cannot be mapped: only madvise() would object.
 *
 * ibv_is_fork_initialized() cannot tell, as from Linux 5.12 it says "unneeded" either way. Our question would make a
 * later ibv_fork_init() fail, so it is asked only after a registration, which has done the same.
 *
 * Handlers that are added late run early, so ours runs before an allocator's takes its locks.
 */
static void add_handlers_if_needed(void)
{
    void *const nowhere = (void *)(UINTPTR_MAX << 32);

    marks_pages = ibv_dontfork_range(nowhere, 1) && pthread_atfork(before_fork, in_parent, in_child) == 0;
}

void dontfork_note_registration(struct dontfork_entry *entry)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    /* Pairs with the store below: a thread that skips the rest knows that the cache is listed, if it must be. */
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
