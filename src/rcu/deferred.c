#include "rcu/deferred.h"

#include "base/callback.h"
#include "base/fork.h"
#include "base/os.h"
#include "base/sanitizer.h"
#include "base/wait.h"
#include "rcu/read.h"

/* A grace period interrupts every running thread, so the collector batches work for this long, or up to this size. */
#define GATHER_TIME (10 * MILLISECOND)
#define GATHER_BYTES ((size_t)512 << 10)

/*
 * Throttling. While the backlog is over BACKLOG_CAP, writers pay for each byte that they defer with a pause. A stalled
 * reader thus slows the writers, but never stops them. See add_debt() and throttle().
 */
#define BACKLOG_CAP ((size_t)1536 << 10)
#define NANOSECONDS_A_BYTE 8
#define PRICE_STEP ((size_t)4 << 20)
#define MOST_PRICE_STEPS 3
#define SHORTEST_PAUSE MILLISECOND
#define LONGEST_PAUSE (100 * MILLISECOND)

/* A trim reads every free object, so it is skipped unless this much was freed since the last one. */
#define TRIM_BYTES ((size_t)64 << 10)
#define TRIM_WAIT (100 * MILLISECOND)

/* What the collector is asked to do. Each level has the bits of those below it, so os_notify() only raises it. */
enum demand { DEMAND_NONE = 0, DEMAND_SOON = 1, DEMAND_NOW = 3, DEMAND_EXIT = 7 };

struct collector {
    _Alignas(CACHE_LINE) _Atomic uint32_t demand; /* an enum demand, and the futex on which the thread sleeps */
    _Alignas(CACHE_LINE) pthread_mutex_t lock;    /* guards the list; never held across a grace period or a callback */
    LIST_HEAD(, deferred) clients;                /* each struct deferred that this process has created or written to */
    pthread_mutex_t lifetime; /* held to add or remove a client, and to start or join the thread; taken before `lock` */
    pthread_t thread;
    bool running;
};

FORK_WIPED(struct collector, collector);

static size_t backlog(const struct deferred *deferred)
{
    return atomic_load_explicit(&deferred->waiting, memory_order_relaxed) +
           atomic_load_explicit(&deferred->collecting, memory_order_relaxed);
}

/* Run the callbacks on the stack that starts at @entry, and free them. They all come from one slab. */
static void make_calls(struct deferred *deferred, const ck_stack_entry_t *entry)
{
    struct slab_list done = {0};
    struct slab *slab = NULL;

    if (!entry)
        return;
    tsan_acquire(&deferred->calls);
    for (; entry; entry = entry->next) {
        struct deferred_call *const call = CONTAINER_OF(entry, struct deferred_call, entry);

        call->function(call->context, call->argument);
        slab = call->slab;
        slab_list_add(&done, &call->link);
    }
    /* Tell a program's TSan that the callbacks happen before deferred_wait() or deferred_withdraw() returns. */
    tsan_release(&deferred->collectors);
    slab_free(slab, &done);
}

/* Take all that is queued, wait for a grace period, and free it. The caller has entered deferred->collectors. */
static void collect(struct deferred *deferred)
{
    /*
     * Pairs with the add in deferred_account(). A writer queues its objects and then adds their bytes, and we take the
     * bytes and then the objects. So no object stays queued after its bytes were taken.
     */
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

/* Find a client that has work and has not been served in @round, and enter its `collectors`. NULL ends the round. */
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
        /*
         * Pairs with os_notify(). A writer adds its bytes and then reads the demand; we reset the demand and then read
         * the bytes. So either the writer raises the demand again, or this round sees its bytes.
         */
        if (atomic_exchange_explicit(&collector->demand, DEMAND_NONE, memory_order_seq_cst) == DEMAND_EXIT)
            return NULL;
        /*
         * Finish each client before starting the next. A callback may destroy another tree, which waits for that tree's
         * collections. If this thread had begun one, it would wait for itself.
         */
        while ((client = next_client(round, &ticket))) {
            collect(client);
            two_phase_leave(&client->collectors, ticket);
        }
    }
}

/* Whether @deferred is on the list of this process's collector. One that was inherited through fork is not. */
static bool enlisted(const struct deferred *deferred)
{
    /* Pairs with the store in enlist(). */
    return atomic_load_explicit(&deferred->process, memory_order_acquire) == fork_id();
}

/* Put a new or inherited client on the collector's list, and start the thread if it is not running. */
static NOINLINE int enlist(struct deferred *deferred)
{
    int error = 0;

    pthread_mutex_lock(&collector->lifetime);
    if (!enlisted(deferred)) {
        /* Forget any collection that a thread of the parent had under way at the fork. */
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
 * Take a client off the list, and end the collector if that was the last. No collection of the client is under way.
 *
 * The join cannot deadlock. A client stays on the list while its callbacks run, so with an empty list the collector is
 * not in a callback. Only from a callback could it have called this function, or be waiting for `lifetime`.
 */
static void delist(struct deferred *deferred)
{
    pthread_mutex_lock(&collector->lifetime);
    pthread_mutex_lock(&collector->lock);
    LIST_REMOVE(deferred, link);
    pthread_mutex_unlock(&collector->lock);
    if (collector->running && LIST_EMPTY(&collector->clients)) {
        os_notify(&collector->demand, DEMAND_EXIT);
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

/*
 * The writers' rate limit is a leaky bucket. Each deferred byte adds its price, in nanoseconds, to a debt that all
 * writers share, and the debt drains in real time. Adds @bytes, and returns the debt.
 */
static int64_t add_debt(struct deferred *deferred, size_t bytes)
{
    const int64_t now = clock_now();
    /* The price doubles as the backlog grows, so a reader that stalls for a second costs only tens of MiB. */
    const int64_t price = (int64_t)NANOSECONDS_A_BYTE << MIN(backlog(deferred) / PRICE_STEP, MOST_PRICE_STEPS);
    int64_t paid_at = atomic_load_explicit(&deferred->paid_at, memory_order_relaxed), debt;

    do {
        debt = MAX(paid_at - now, 0);
        /* A few writers keep the debt near SHORTEST_PAUSE. Dozens push it higher, which multiplies the price. */
        debt = MIN(debt + (int64_t)bytes * price * MAX(debt / SHORTEST_PAUSE, 1), LONGEST_PAUSE);
    } while (!atomic_compare_exchange_weak_explicit(&deferred->paid_at, &paid_at, now + debt, memory_order_relaxed,
                                                    memory_order_relaxed));
    return debt;
}

/*
 * Make a writer pay for @bytes. With a small debt it polls, and goes on as soon as the collector has caught up.
 *
 * A large debt means many writers, and then it sleeps for the whole debt. With more writers than cores, some are always
 * preempted inside their SRCU sections. The grace period ends only when those get a CPU, and polling would deny them
 * one.
 */
static NOINLINE void throttle(struct deferred *deferred, size_t bytes)
{
    /* A pause would not help: the collector may be waiting for this thread, or may be this thread. */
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

    os_notify(&collector->demand, waiting >= GATHER_BYTES ? DEMAND_NOW : DEMAND_SOON);
    if (unlikely(backlog(deferred) > BACKLOG_CAP))
        throttle(deferred, bytes);
}

size_t deferred_call(struct deferred *deferred, struct deferred_call *call)
{
    /*
     * TSan cannot see ck's assembly. This annotation orders the push for a program's TSan. In the instrumented library
     * it does nothing, and the caller's SRCU section and the collector's grace period show the order instead.
     */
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
    /* A backlog of GATHER_BYTES has woken the collector, so it will soon be free. Less is not worth waiting for. */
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
