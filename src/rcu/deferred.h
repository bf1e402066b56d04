/*
 * Deferred free, as with kfree_rcu() and call_rcu(): objects go back to their slabs after a grace period.
 *
 * - Each tree or cache has one struct deferred, to which it adds its slabs.
 * - One thread, the collector, serves them all. It runs for as long as there is any.
 * - A writer never waits for a grace period, since it may hold a lock that some reader wants. While the collector is
 *   behind, the writers together are held to a low rate, so that their number does not add to the backlog.
 */
#ifndef RCU_DEFERRED_H
#define RCU_DEFERRED_H

#include <ck_stack.h>
#include <stdint.h>
#include <sys/queue.h>

#include "rcu/slab.h"
#include "rcu/two_phase.h"

enum { DEFERRED_SLABS = 2 };

struct deferred {
    _Atomic size_t waiting;    /* bytes whose grace period has not begun */
    _Atomic size_t collecting; /* bytes whose grace period is under way */
    _Atomic size_t freed;      /* bytes that have gone back to the slabs, ever */
    _Atomic size_t trimmed;    /* what that was when they were last trimmed */
    _Atomic int64_t paid_at;   /* when the writers' debt will have drained: see add_debt() */
    _Atomic uint32_t process;  /* the fork_id() whose collector knows of this */
    ck_stack_t calls;
    struct slab *slabs[DEFERRED_SLABS];
    struct two_phase collectors; /* the threads that hold some of its objects */
    LIST_ENTRY(deferred) link;   /* under the collector's lock */
    bool withdrawn;              /* likewise */
    uint64_t round;              /* likewise: the last round that looked at it */
};

/* @deferred must be zeroed. Starts the collector. Returns 0 or a negative errno, and then needs no destroy. */
int deferred_init(struct deferred *deferred);

/* Set up @slab, which must be zeroed, before anything is deferred. Returns 0 or -ENOMEM. */
int deferred_add_slab(struct deferred *deferred, struct slab *slab, const struct slab_type *type);

/* Unmap the slabs, with no grace period. The last destroy in a process ends the collector's thread. */
void deferred_destroy(struct deferred *deferred);

/* Count @bytes from slab_defer() or deferred_call(). Outside the SRCU section, as it may pause for the collector. */
void deferred_account(struct deferred *deferred, size_t bytes);

/* Free @list to @slab after a grace period: slab_defer() and deferred_account() in one. Outside any SRCU section. */
void deferred_free(struct deferred *deferred, struct slab *slab, const struct slab_list *list);

/* A call to make after a grace period. It comes from @slab, and goes back there when it has been made. */
struct deferred_call {
    struct slab_link link;
    struct slab_tail tail;
    ck_stack_entry_t entry;
    struct slab *slab;
    void (*function)(void *context, void *argument);
    void *context, *argument;
};

/* Have @call made after a grace period, with no lock held. Inside an SRCU section. Returns the bytes to account. */
size_t deferred_call(struct deferred *deferred, struct deferred_call *call);

/* Wait for a grace period, and until all that was deferred before this call is finished and free. */
void deferred_wait(struct deferred *deferred);

/*
 * Give the free pages of each slab back to the kernel, unless little was freed since the last time. Outside any SRCU
 * section. It waits up to a tenth of a second for a large backlog, and does nothing inside a read section.
 */
void deferred_trim(struct deferred *deferred);

/* Take @deferred from the collector, and wait for a collection that is under way. Only deferred_wait() frees after. */
void deferred_withdraw(struct deferred *deferred);

/* Whether nothing waits for a grace period to begin. Exact once it is withdrawn and only this thread uses it. */
bool deferred_is_empty(const struct deferred *deferred);

#endif
