#include "rcu/deferred.h"

#include "base/callback.h"
#include "base/fork.h"
#include "base/os.h"
#include "base/sanitizer.h"
#include "base/wait.h"
#include "rcu/read.h"

/* A grace period interrupts every running thread, so the collector lets work gather for this long, or to this size. */
#define GATHER_TIME (10 * MILLISECOND)
#define GATHER_BYTES ((size_t)512 << 10)

/* Over the cap, a deferred byte costs this much time. A stalled reader thus slows writers, but never stops them. */
#define BACKLOG_CAP ((size_t)1536 << 10)
#define NANOSECONDS_A_BYTE 8
#define PRICE_STEP ((size_t)4 << 20)
#define MOST_PRICE_STEPS 3
#define SHORTEST_PAUSE MILLISECOND
#define LONGEST_PAUSE (100 * MILLISECOND)

/* Trimming reads every free object, so it is not done for less than this. */
#define TRIM_BYTES ((size_t)64 << 10)
#define TRIM_WAIT (100 * MILLISECOND)

enum demand { DEMAND_NONE, DEMAND_SOON, DEMAND_NOW, DEMAND_EXIT };

struct collector {
    _Alignas(CACHE_LINE) _Atomic uint32_t demand;
    _Alignas(CACHE_LINE) pthread_mutex_t lock; /* never held across a grace period or a callback */
    LIST_HEAD(, deferred) clients;
    pthread_mutex_t lifetime; /* held while a client comes or goes, and so while the thread starts or ends */
    pthread_t thread;
    bool running;
};

FORK_WIPED(struct collector, collector);

static size_t backlog(const struct deferred *deferred)
{
    return atomic_load_explicit(&deferred->waiting, memory_order_relaxed) +
           atomic_load_explicit(&deferred->collecting, memory_order_relaxed);
}

/* Make the calls on a stack, and free them. They all come from one slab. */
static void make_calls(struct deferred *deferred, const ck_stack_entry_t *entry)
{
    struct slab_list done = {0};
    struct slab *slab = NULL;

    if (!entry)
        return;
    tsan_acquire(&deferred->calls);
    for (; entry; entry = entry->next) {
        struct deferred_call *const call =
            (struct deferred_call *)((uintptr_t)entry - offsetof(struct deferred_call, entry));

        call->function(call->context, call->argument);
        slab = call->slab;
        slab_list_add(&done, &call->link);
    }
    tsan_release(&deferred->collectors);
    slab_free(slab, &done);
}

/* Free all that has been deferred so far. The caller has entered deferred->collectors. */
static void collect(struct deferred *deferred)
{
    /* Pairs with the add in deferred_account(): whatever is counted here has been pushed. */
    const size_t bytes = atomic_exchange_explicit(&deferred->waiting, 0, memory_order_seq_cst);
    struct slab_list lists[DEFERRED_SLABS];
    size_t slabs = 0;

    atomic_fetch_add_explicit(&deferred->collecting, bytes, memory_order_relaxed);
    for (; slabs < DEFERRED_SLABS && deferred->slabs[slabs]; slabs++)
        lists[slabs] = slab_take_limbo(deferred->slabs[slabs]);
    const ck_stack_entry_t *const calls = ck_stack_batch_pop_upmc(&deferred->calls);

    read_synchronize();
    for (size_t i = 0; i < slabs; i++)
        slab_free(deferred->slabs[i], &lists[i]);
    make_calls(deferred, calls);
    atomic_fetch_add_explicit(&deferred->freed, bytes, memory_order_relaxed);
    atomic_fetch_sub_explicit(&deferred->collecting, bytes, memory_order_relaxed);
    if (backlog(deferred) <= BACKLOG_CAP)
        atomic_store_explicit(&deferred->paid_at, 0, memory_order_relaxed);
}

/* Find a client that has work and that @round has not met yet, and enter its collectors. */
static struct deferred *next_client(uint64_t round, unsigned *ticket)
{
    struct deferred *client;

    pthread_mutex_lock(&collector->lock);
    for (client = LIST_FIRST(&collector->clients); client; client = LIST_NEXT(client, link)) {
        if (!client->withdrawn && client->round != round && !deferred_is_empty(client)) {
            client->round = round;
            *ticket = two_phase_enter(&client->collectors);
            break;
        }
    }
    pthread_mutex_unlock(&collector->lock);
    return client;
}

static void *collector_run(void *unused)
{
    (void)unused;
    for (uint64_t round = 1;; round++) {
        struct deferred *client;
        unsigned ticket;

        while (atomic_load_explicit(&collector->demand, memory_order_relaxed) == DEMAND_NONE)
            os_wait(&collector->demand, DEMAND_NONE, 0);
        os_wait(&collector->demand, DEMAND_SOON, GATHER_TIME);
        /* Pairs with the load in demand(): the writer asks again, or this round sees its bytes. */
        if (atomic_exchange_explicit(&collector->demand, DEMAND_NONE, memory_order_seq_cst) == DEMAND_EXIT)
            return NULL;
        /* One client at a time: a callback may wait for another client, whose objects must not be in our hands. */
        while ((client = next_client(round, &ticket))) {
            collect(client);
            two_phase_leave(&client->collectors, ticket);
        }
    }
}

static void demand(enum demand level)
{
    /* Pairs with the exchange in collector_run(). */
    uint32_t now = atomic_load_explicit(&collector->demand, memory_order_seq_cst);

    while (now < level) {
        if (atomic_compare_exchange_weak_explicit(&collector->demand, &now, level, memory_order_seq_cst,
                                                  memory_order_seq_cst)) {
            os_wake(&collector->demand);
            return;
        }
    }
}

static bool enlisted(const struct deferred *deferred)
{
    /* Pairs with the store in enlist(). */
    return atomic_load_explicit(&deferred->process, memory_order_acquire) == fork_id();
}

/* Give a new or inherited client to this process's collector, and start that if need be. */
static NOINLINE int enlist(struct deferred *deferred)
{
    int error = 0;

    pthread_mutex_lock(&collector->lifetime);
    if (!enlisted(deferred)) {
        two_phase_reset(&deferred->collectors);
        atomic_store_explicit(&deferred->collecting, 0, memory_order_relaxed);
        pthread_mutex_lock(&collector->lock);
        deferred->round = 0;
        LIST_INSERT_HEAD(&collector->clients, deferred, link);
        pthread_mutex_unlock(&collector->lock);
        atomic_store_explicit(&deferred->process, fork_id(), memory_order_release);
    }
    if (!collector->running) {
        error = os_spawn(&collector->thread, "pincache-rcu", collector_run, NULL);
        collector->running = !error;
    }
    pthread_mutex_unlock(&collector->lifetime);
    return error;
}

/*
 * Take a withdrawn client off the list, and end the collector if it was the last. A client stays on the list while its
 * callbacks run, so the collector is in none then: it is not this thread, and it cannot want the lifetime lock.
 */
static void delist(struct deferred *deferred)
{
    pthread_mutex_lock(&collector->lifetime);
    pthread_mutex_lock(&collector->lock);
    LIST_REMOVE(deferred, link);
    pthread_mutex_unlock(&collector->lock);
    if (collector->running && LIST_EMPTY(&collector->clients)) {
        demand(DEMAND_EXIT);
        os_join(collector->thread);
        collector->running = false;
    }
    pthread_mutex_unlock(&collector->lifetime);
}

int deferred_init(struct deferred *deferred)
{
    int error = fork_support();

    if (!error && (error = enlist(deferred)))
        delist(deferred);
    return error;
}

int deferred_add_slab(struct deferred *deferred, struct slab *slab, const struct slab_type *type)
{
    deferred->slabs[deferred->slabs[0] != NULL] = slab;
    return slab_init(slab, type);
}

void deferred_withdraw(struct deferred *deferred)
{
    pthread_mutex_lock(&collector->lock);
    deferred->withdrawn = true;
    pthread_mutex_unlock(&collector->lock);
    if (enlisted(deferred))
        two_phase_wait(&deferred->collectors);
    tsan_acquire(&deferred->collectors);
}

void deferred_destroy(struct deferred *deferred)
{
    deferred_withdraw(deferred);
    if (enlisted(deferred))
        delist(deferred);
    for (size_t i = 0; i < DEFERRED_SLABS && deferred->slabs[i]; i++)
        slab_destroy(deferred->slabs[i]);
}

/* Add the cost of @bytes to the debt that all writers share, a leaky bucket. Returns how long it will take to drain. */
static int64_t add_debt(struct deferred *deferred, size_t bytes)
{
    const int64_t now = clock_now();
    /* The price doubles as the backlog grows, so a reader that is off its CPU for a second costs only tens of MiB. */
    const int64_t price = (int64_t)NANOSECONDS_A_BYTE << MIN(backlog(deferred) / PRICE_STEP, MOST_PRICE_STEPS);
    int64_t paid_at = atomic_load_explicit(&deferred->paid_at, memory_order_relaxed), debt;

    do {
        debt = MAX(paid_at - now, 0);
        /* A few writers keep it near SHORTEST_PAUSE. Dozens raise it, and with it the price, up to LONGEST_PAUSE. */
        debt = MIN(debt + (int64_t)bytes * price * MAX(debt / SHORTEST_PAUSE, 1), LONGEST_PAUSE);
    } while (!atomic_compare_exchange_weak_explicit(&deferred->paid_at, &paid_at, now + debt, memory_order_relaxed,
                                                    memory_order_relaxed));
    return debt;
}

/*
 * With more writers than cores, some are always preempted inside their SRCU sections, and the grace period ends only
 * when the others let them run. So a crowd sleeps outright: its polling would keep them off the CPUs as well.
 */
static NOINLINE void throttle(struct deferred *deferred, size_t bytes)
{
    /* The collector may be waiting for this very thread. */
    if (read_inside() || callback_inside_any())
        return;

    const int64_t debt = add_debt(deferred, bytes);
    if (debt > 2 * SHORTEST_PAUSE)
        clock_sleep(debt);
    else if (debt >= SHORTEST_PAUSE)
        for (struct wait wait = wait_for(debt); backlog(deferred) > BACKLOG_CAP && wait_pause(&wait);)
            continue;
}

void deferred_account(struct deferred *deferred, size_t bytes)
{
    if (!bytes)
        return;
    if (unlikely(!enlisted(deferred)))
        enlist(deferred);

    /* Pairs with the exchange in collect() and the load in deferred_is_empty(). */
    const size_t waiting = atomic_fetch_add_explicit(&deferred->waiting, bytes, memory_order_seq_cst) + bytes;

    demand(waiting >= GATHER_BYTES ? DEMAND_NOW : DEMAND_SOON);
    if (unlikely(backlog(deferred) > BACKLOG_CAP))
        throttle(deferred, bytes);
}

void deferred_free(struct deferred *deferred, struct slab *slab, const struct slab_list *list)
{
    const struct srcu_reader reader = srcu_read_lock();
    const size_t bytes = slab_defer(slab, list);

    srcu_read_unlock(reader);
    deferred_account(deferred, bytes);
}

size_t deferred_call(struct deferred *deferred, struct deferred_call *call)
{
    /* No build of TSan sees ck's assembly. The instrumented one learns of the push from the SRCU section around it. */
    tsan_release(&deferred->calls);
    ck_stack_push_upmc(&deferred->calls, &call->entry);
    return sizeof(*call);
}

void deferred_wait(struct deferred *deferred)
{
    if (!enlisted(deferred))
        enlist(deferred);

    const unsigned ticket = two_phase_enter(&deferred->collectors);
    collect(deferred);
    two_phase_leave(&deferred->collectors, ticket);
    two_phase_wait(&deferred->collectors);
    tsan_acquire(&deferred->collectors);
}

static size_t freed(const struct deferred *deferred)
{
    return atomic_load_explicit(&deferred->freed, memory_order_relaxed);
}

void deferred_trim(struct deferred *deferred)
{
    const size_t goal = freed(deferred) + backlog(deferred);

    if (read_inside())
        return;
    /* The collector is at work on a backlog of this size already. A smaller one is not worth waiting for. */
    for (struct wait wait = wait_for(callback_inside_any() ? 0 : TRIM_WAIT);
         backlog(deferred) >= GATHER_BYTES && freed(deferred) < goal && wait_pause(&wait);)
        continue;
    if (freed(deferred) - atomic_load_explicit(&deferred->trimmed, memory_order_relaxed) < TRIM_BYTES)
        return;
    atomic_store_explicit(&deferred->trimmed, freed(deferred), memory_order_relaxed);
    for (size_t i = 0; i < DEFERRED_SLABS && deferred->slabs[i]; i++)
        slab_trim(deferred->slabs[i]);
}

bool deferred_is_empty(const struct deferred *deferred)
{
    /* Pairs with the add in deferred_account(). */
    return atomic_load_explicit(&deferred->waiting, memory_order_seq_cst) == 0;
}
