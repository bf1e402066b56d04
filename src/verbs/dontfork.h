/*
 * Unpins idle regions before a fork, in a process that has called ibv_fork_init().
 *
 * In such a process libibverbs marks registered pages MADV_DONTFORK, so a child has a hole in their place. A program
 * expects that of a buffer in flight. It does not expect it of a buffer that it has released and freed, and that malloc
 * has since reused, but which the cache still has registered.
 */
#ifndef VERBS_DONTFORK_H
#define VERBS_DONTFORK_H

#include <pincache/pincache.h>
#include <stdbool.h>
#include <sys/queue.h>

/* A cache's entry on the list of caches to evict from before a fork. Starts as zeros, except for `cache`. */
struct dontfork_entry {
    struct pincache *cache;
    _Atomic bool checked; /* whether a registration has decided if the cache must be listed */
    bool listed;
    LIST_ENTRY(dontfork_entry) link;
};

/* Call after each registration whose pages libibverbs could mark. If it does mark pages, the cache is listed. */
void dontfork_note_registration(struct dontfork_entry *entry);

/* Take the cache off the list; for the backend's close. Waits for a fork that is evicting from the cache. */
void dontfork_forget(struct dontfork_entry *entry);

#endif
