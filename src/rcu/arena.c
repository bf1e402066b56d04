#include "rcu/arena.h"

#include "base/callback.h"
#include "base/clock.h"
#include "base/fork.h"
#include "base/os.h"
#include "rcu/read.h"

/* A grace period interrupts every running thread, so the collector lets work gather for this long, or to this size. */
#define GATHER_TIME (10 * MILLISECOND)
#define GATHER_BYTES ((size_t)512 << 10)

/* Past the cap, a writer pauses once for each step. A stalled reader thus slows writers, but never stops them. */
#define BACKLOG_CAP ((size_t)1536 << 10)
#define BACKLOG_STEP ((size_t)256 << 10)
#define PAUSE_LIMIT MILLISECOND

enum demand { DEMAND_NONE, DEMAND_SOON, DEMAND_NOW };

struct collector {
    _Alignas(CACHE_LINE) _Atomic uint32_t demand;
    _Alignas(CACHE_LINE) pthread_mutex_t lock; /* never held across a grace period or a callback */
    LIST_HEAD(, arena) arenas;
    bool running;
};

FORK_WIPED(struct collector, collector);

static void make_calls(struct arena *arena, const ck_stack_entry_t *entry)
{
    struct slab_list done = {0};

    for (; entry; entry = entry->next) {
        struct arena_call *const call = (struct arena_call *)((uintptr_t)entry - offsetof(struct arena_call, entry));

        call->function(call->context, call->argument);
        slab_list_add(&done, &call->link);
    }
    slab_free(&arena->items, &done);
}

/* The caller is inside the arena's gate. */
static void collect(struct arena *arena)
{
    /* Pairs with the add in arena_deferred(): whatever is counted here has been pushed. */
    const size_t bytes = atomic_exchange_explicit(&arena->deferred, 0, memory_order_seq_cst);
    const struct slab_list nodes = slab_take_limbo(&arena->nodes);
    const struct slab_list items = slab_take_limbo(&arena->items);
    const ck_stack_entry_t *const calls = ck_stack_batch_pop_upmc(&arena->calls);

    atomic_fetch_add_explicit(&arena->ripening, bytes, memory_order_relaxed);
    read_synchronize();
    slab_free(&arena->nodes, &nodes);
    slab_free(&arena->items, &items);
    make_calls(arena, calls);
    atomic_fetch_sub_explicit(&arena->ripening, bytes, memory_order_relaxed);
}

/* Enter the gate of an arena that has work and that @round has not met yet. */
static struct arena *next_arena(uint64_t round, unsigned *ticket)
{
    struct arena *arena;

    pthread_mutex_lock(&collector->lock);
    for (arena = LIST_FIRST(&collector->arenas); arena; arena = LIST_NEXT(arena, link)) {
        if (!arena->withdrawn && arena->round != round && !arena_is_clean(arena)) {
            arena->round = round;
            *ticket = two_phase_enter(&arena->collecting);
            break;
        }
    }
    pthread_mutex_unlock(&collector->lock);
    return arena;
}

static void *collector_run(void *unused)
{
    (void)unused;
    for (uint64_t round = 1;; round++) {
        struct arena *arena;
        unsigned ticket;

        while (atomic_load_explicit(&collector->demand, memory_order_relaxed) == DEMAND_NONE)
            os_wait(&collector->demand, DEMAND_NONE, 0);
        os_wait(&collector->demand, DEMAND_SOON, GATHER_TIME);
        /* Pairs with the load in demand(): the writer asks again, or this round sees its bytes. */
        atomic_store_explicit(&collector->demand, DEMAND_NONE, memory_order_seq_cst);
        /* One at a time: a callback may clean another arena, and must not find that one's batch in our hands. */
        while ((arena = next_arena(round, &ticket))) {
            collect(arena);
            two_phase_leave(&arena->collecting, ticket);
        }
    }
    return NULL;
}

static void demand(enum demand level)
{
    /* Pairs with the store in collector_run(). */
    uint32_t now = atomic_load_explicit(&collector->demand, memory_order_seq_cst);

    while (now < level) {
        if (atomic_compare_exchange_weak_explicit(&collector->demand, &now, level, memory_order_seq_cst,
                                                  memory_order_seq_cst)) {
            os_wake(&collector->demand);
            return;
        }
    }
}

static bool enlisted(const struct arena *arena)
{
    /* Pairs with the store in enlist(). */
    return atomic_load_explicit(&arena->process, memory_order_acquire) == fork_id();
}

/* Give a new or inherited arena to this process's collector. */
static NOINLINE int enlist(struct arena *arena)
{
    pthread_t thread;
    int error = 0;

    pthread_mutex_lock(&collector->lock);
    if (!enlisted(arena)) {
        two_phase_reset(&arena->collecting);
        atomic_store_explicit(&arena->ripening, 0, memory_order_relaxed);
        arena->round = 0;
        LIST_INSERT_HEAD(&collector->arenas, arena, link);
        atomic_store_explicit(&arena->process, fork_id(), memory_order_release);
    }
    if (!collector->running) {
        error = os_spawn(&thread, "pincache-rcu", collector_run, NULL);
        collector->running = !error;
        if (!error)
            pthread_detach(thread);
    }
    pthread_mutex_unlock(&collector->lock);
    return error;
}

int arena_init(struct arena *arena, const struct slab_type *nodes, const struct slab_type *items)
{
    int error = fork_support();

    if (!error)
        error = slab_init(&arena->nodes, nodes);
    if (!error && items)
        error = slab_init(&arena->items, items);
    if (!error)
        error = enlist(arena);
    if (error)
        arena_destroy(arena);
    return error;
}

void arena_withdraw(struct arena *arena)
{
    pthread_mutex_lock(&collector->lock);
    arena->withdrawn = true;
    pthread_mutex_unlock(&collector->lock);
    if (enlisted(arena))
        two_phase_wait(&arena->collecting);
}

void arena_destroy(struct arena *arena)
{
    arena_withdraw(arena);
    if (enlisted(arena)) {
        pthread_mutex_lock(&collector->lock);
        LIST_REMOVE(arena, link);
        pthread_mutex_unlock(&collector->lock);
    }
    slab_destroy(&arena->nodes);
    slab_destroy(&arena->items);
}

static bool over_cap(const struct arena *arena)
{
    return atomic_load_explicit(&arena->deferred, memory_order_relaxed) +
               atomic_load_explicit(&arena->ripening, memory_order_relaxed) >
           BACKLOG_CAP;
}

static NOINLINE void pause_for_collector(const struct arena *arena)
{
    /* The collector may be waiting for this very thread. */
    if (read_inside() || callback_inside_any())
        return;
    for (const int64_t end = clock_now() + PAUSE_LIMIT; over_cap(arena) && clock_now() < end;)
        clock_sleep(20 * MICROSECOND);
}

void arena_deferred(struct arena *arena, size_t bytes)
{
    if (!bytes)
        return;
    if (unlikely(!enlisted(arena)))
        enlist(arena);

    /* Pairs with the exchange in collect() and the load in arena_is_clean(). */
    const size_t before = atomic_fetch_add_explicit(&arena->deferred, bytes, memory_order_seq_cst);
    const size_t after = before + bytes;

    demand(after >= GATHER_BYTES ? DEMAND_NOW : DEMAND_SOON);
    if (before / BACKLOG_STEP != after / BACKLOG_STEP && over_cap(arena))
        pause_for_collector(arena);
}

void arena_clean(struct arena *arena)
{
    if (!enlisted(arena))
        enlist(arena);

    const unsigned ticket = two_phase_enter(&arena->collecting);
    collect(arena);
    two_phase_leave(&arena->collecting, ticket);
    two_phase_wait(&arena->collecting);
}

bool arena_is_clean(const struct arena *arena)
{
    /* Pairs with the add in arena_deferred(). */
    return atomic_load_explicit(&arena->deferred, memory_order_seq_cst) == 0;
}
