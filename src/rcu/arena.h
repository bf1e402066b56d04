/*
 * An arena is the memory of one tree or cache: its slabs, and their place in the collector's round.
 *
 * One thread collects for the whole process: it takes what an arena has deferred, waits for a grace period and frees
 * it. A writer never waits for a grace period, since it may hold a lock that some reader wants.
 */
#ifndef RCU_ARENA_H
#define RCU_ARENA_H

#include <ck_stack.h>
#include <stdint.h>
#include <sys/queue.h>

#include "rcu/slab.h"
#include "rcu/two_phase.h"

/* A call to make after a grace period. It is one of the arena's items, and is freed when the call returns. */
struct arena_call {
    struct slab_link link;
    struct slab_tail tail;
    ck_stack_entry_t entry;
    void (*function)(void *context, void *argument);
    void *context, *argument;
};

struct arena {
    struct slab nodes;
    struct slab items;
    ck_stack_t calls;
    _Atomic size_t deferred;  /* bytes in limbo */
    _Atomic size_t ripening;  /* bytes whose grace period is under way */
    _Atomic uint32_t process; /* the fork_id() whose collector knows this arena */
    struct two_phase collecting;
    LIST_ENTRY(arena) link; /* under the collector's lock */
    bool withdrawn;         /* likewise */
    uint64_t round;         /* likewise: the last round that looked at it */
};

/* @arena must be zeroed, and @items may be NULL. Starts the collector. Returns 0 or a negative errno. */
int arena_init(struct arena *arena, const struct slab_type *nodes, const struct slab_type *items);

/* Take the arena from the collector, and wait for a collection that is under way. Only arena_clean() frees after it. */
void arena_withdraw(struct arena *arena);

/* Withdraw the arena and unmap everything, deferred or not. */
void arena_destroy(struct arena *arena);

/*
 * Have @call run after a grace period, with no lock held. Returns its size in bytes, for arena_deferred().
 *
 * Inside a read section: the grace period then orders the push too, which is how TSan, blind to ck's assembly, knows
 * of it.
 */
static inline size_t arena_call_later(struct arena *arena, struct arena_call *call)
{
    ck_stack_push_upmc(&arena->calls, &call->entry);
    return sizeof(*call);
}

/* Report @bytes that were deferred. Outside the read section, as it may pause a millisecond for the collector. */
void arena_deferred(struct arena *arena, size_t bytes);

/* Wait for a grace period, and until all that was deferred before this call is finished and free. */
void arena_clean(struct arena *arena);

/* Whether nothing is deferred. Exact for a withdrawn arena that only this thread uses. */
bool arena_is_clean(const struct arena *arena);

#endif
