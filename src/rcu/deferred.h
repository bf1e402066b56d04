/*
 * Deferred free, as with kfree_rcu() and call_rcu(): objects go back to their slabs after a grace period.
 *
 * - Each tree or cache has one struct deferred, which owns its slabs.
 * - One thread for the process, the collector, waits for the grace periods and frees the objects. It starts with the
 *   first struct deferred and ends with the last.
 * - A writer defers in two steps. Inside an SRCU section it queues objects with slab_defer() or deferred_call(). After
 *   the section it passes their size to deferred_account(), which wakes the collector.
 * - A writer never waits for a grace period, since it may hold a lock that some reader wants. Instead, while the
 *   collector is behind, all writers share one rate limit, so the backlog grows no faster for there being many of them.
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
    _Atomic size_t trimmed;    /* the value of `freed` at the last trim */
    _Atomic int64_t paid_at;   /* the time at which the writers' debt will be zero: see add_debt() */
    _Atomic uint32_t process;  /* the fork_id() of the process whose collector has this on its list */
    ck_stack_t calls;          /* the struct deferred_calls whose grace period has not begun */
    struct slab *slabs[DEFERRED_SLABS];
    struct two_phase collectors; /* counts the threads in collect(): the collector, and callers of deferred_wait() */
    LIST_ENTRY(deferred) link;   /* this field and the next two are under the collector's lock */
    bool withdrawn;              /* see deferred_withdraw() */
    uint64_t round;              /* the collector's last round that served this struct */
};

/* Set up the zeroed @deferred and start the collector. Returns 0, or a negative errno with nothing left to destroy. */
int deferred_init(struct deferred *deferred);

/* Set up the zeroed @slab as one of at most two in @deferred, before anything is deferred. Returns 0 or -ENOMEM. */
int deferred_add_slab(struct deferred *deferred, struct slab *slab, const struct slab_type *type);

/* Unmap the slabs, with no grace period. The last destroy in a process ends the collector's thread. */
void deferred_destroy(struct deferred *deferred);

/*
 * Tell the collector of the @bytes that slab_defer() or deferred_call() returned. Call it after the SRCU section, as it
 * may pause to let the collector catch up.
 */
void deferred_account(struct deferred *deferred, size_t bytes);

/* A callback, like struct rcu_head. It is allocated from @slab, and freed to @slab after it has run. */
struct deferred_call {
    struct slab_link link;
    struct slab_tail tail;
    ck_stack_entry_t entry;
    struct slab *slab;
    void (*function)(void *context, void *argument);
    void *context, *argument;
};

/*
 * Queue @call, to run after a grace period with no lock held. Call it inside an SRCU section. Returns the bytes for
 * deferred_account().
 */
size_t deferred_call(struct deferred *deferred, struct deferred_call *call);

/* Like rcu_barrier(): wait for a grace period, and until all that was deferred before has been called and freed. */
void deferred_wait(struct deferred *deferred);

/*
 * Give the free pages of each slab back to the kernel, unless little was freed since the last trim. If the backlog is
 * large, it first waits up to a tenth of a second for the collector. It does nothing inside read_enter(), and must not
 * be called inside an SRCU section.
 */
void deferred_trim(struct deferred *deferred);

/*
 * Stop the collector from serving @deferred, and wait for any collection that is under way. From then on, only
 * deferred_wait() frees its objects.
 */
void deferred_withdraw(struct deferred *deferred);

/* Whether nothing is queued. The answer is exact once @deferred is withdrawn and no other thread uses it. */
bool deferred_is_empty(const struct deferred *deferred);

#endif
