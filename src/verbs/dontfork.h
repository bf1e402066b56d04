/*
 * Idle regions go before a fork, in a process that has called ibv_fork_init().
 *
 * There libibverbs marks registered pages MADV_DONTFORK, and a child has a hole in their place. A program expects that
 * of a buffer in flight, but not of one that it has released, freed and got back from malloc for something else.
 */
#ifndef VERBS_DONTFORK_H
#define VERBS_DONTFORK_H

#include <pincache/pincache.h>
#include <stdbool.h>
#include <sys/queue.h>

/* A cache's place on the list of those that are emptied before a fork. Starts as zeros, but for the cache. */
struct dontfork_entry {
    struct pincache *cache;
    _Atomic bool checked;
    bool listed;
    LIST_ENTRY(dontfork_entry) link;
};

/* Call after each registration that libibverbs would mark. The first puts the cache on the list, if it did. */
void dontfork_note_registration(struct dontfork_entry *entry);

/* Call from the backend's close. Waits for a fork that is emptying the cache. */
void dontfork_forget(struct dontfork_entry *entry);

#endif
