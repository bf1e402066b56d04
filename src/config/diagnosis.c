/*
 * Misses are counted under the name of their mapping, which must be looked up during the miss, as the mapping may be
 * gone a moment later. Before Linux 6.11 a look-up reads /proc/self/maps, which can take milliseconds, so a token
 * bucket limits the time that look-ups take.
 *
 * A cache that has something to print or write at its end is on a process-wide list. Either the thread that closes the
 * cache or the thread that calls exit() takes it off the list and prints. That thread holds the list's lock until it is
 * done, so a close cannot free the cache while exit() reads it.
 */
#include "config/diagnosis.h"

#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/utsname.h>

#include "base/fork.h"
#include "base/os.h"
#include "base/wait.h"
#include "config/advice.h"
#include "config/statistics.h"
#include "config/stats_file.h"
#include "monitor/maps.h"

enum {
    WARN_AFTER = 32,   /* uncached uses of one mapping for one reason */
    LOOKUP_SHARE = 50, /* look-ups may take a fiftieth of one thread's time */
};

/* The size of the token bucket. A look-up takes out LOOKUP_SHARE times its cost, and passing time refills it. */
#define BUCKET (4 * SECOND)

/* A miss waits no longer for the table's lock, so a stopped thread cannot hold it up. It then goes uncounted. */
#define TABLE_LOCK_TIMEOUT (100 * MILLISECOND)

struct diagnosis {
    struct pincache *cache;
    const struct settings *settings;
    _Atomic unsigned unwarned; /* a bit for each reason that may still get its warning */

    pthread_mutex_t table_lock; /* protects the next two, and is never held across a system call */
    struct hotspots table;
    int64_t bucket_full_at;

    struct stats_file *file;
    struct snapshot snapshot; /* only the file's thread uses it, until that is joined */
    int64_t opened;
    struct diagnosis *next;
};

struct process {
    pthread_mutex_t lock;
    struct diagnosis *unfinished;
    _Atomic uint64_t caches_opened;
    struct totals totals; /* of the finished caches that have had no advice yet */
};

FORK_WIPED(struct process, process);

static bool lock_within(pthread_mutex_t *lock, int64_t timeout)
{
    for (struct wait wait = wait_for(timeout); pthread_mutex_trylock(lock) != 0;)
        if (!wait_pause(&wait))
            return false;
    return true;
}

/* Fill in the members of the snapshot that never change. */
static void identify(struct diagnosis *diagnosis)
{
    struct snapshot *const snapshot = &diagnosis->snapshot;
    struct utsname system = {0};

    uname(&system);
    snprintf(snapshot->host, sizeof(snapshot->host), "%s", system.nodename);
    snprintf(snapshot->name, sizeof(snapshot->name), "%.*s", (int)sizeof(snapshot->name) - 1,
             diagnosis->settings->name);
    snprintf(snapshot->backend, sizeof(snapshot->backend), "%s", diagnosis->settings->backend_name);
    snapshot->pid = (uint64_t)getpid();
    snapshot->rank = log_rank();
    snapshot->cache = atomic_fetch_add_explicit(&process->caches_opened, 1, memory_order_relaxed) + 1;
    snapshot->opened_us = (uint64_t)(clock_read(CLOCK_REALTIME) / MICROSECOND);
    diagnosis->opened = clock_now();
}

static struct snapshot *take_snapshot(struct diagnosis *diagnosis)
{
    struct snapshot *const snapshot = &diagnosis->snapshot;

    snapshot->elapsed_ms = (uint64_t)((clock_now() - diagnosis->opened) / MILLISECOND);
    /* The table is copied before the statistics, so that it never shows more misses than they do. */
    snapshot->hotspots.used = 0;
    if (lock_within(&diagnosis->table_lock, TABLE_LOCK_TIMEOUT)) {
        snapshot->hotspots = diagnosis->table;
        pthread_mutex_unlock(&diagnosis->table_lock);
    }
    hotspots_sort(&snapshot->hotspots);
    snapshot->stats.struct_size = sizeof(snapshot->stats);
    pincache_get_stats(diagnosis->cache, &snapshot->stats);
    return snapshot;
}

static bool has_final_output(const struct environment *environment)
{
    return environment->stats || diagnosis_wants_misses(environment);
}

int diagnosis_open(struct pincache *cache, const struct settings *settings, struct diagnosis **diagnosis)
{
    const struct environment *const environment = &settings->environment;
    /*
     * Three reasons get no warning. ASKED is the program's choice. So is OFF, unless no monitor could start, which has
     * a warning of its own. BUSY says nothing about the memory, and a healthy job meets it now and then.
     */
    const unsigned quiet = 1U << PINCACHE_UNCACHED_ASKED | 1U << PINCACHE_UNCACHED_OFF | 1U << PINCACHE_UNCACHED_BUSY;
    const bool warn = environment->log >= LOG_LEVEL_WARN;
    /* LeakSanitizer would call a block from malloc a leak, as it does not scan the memory that points to this one. */
    struct diagnosis *const fresh = os_map(sizeof(*fresh));

    if (!fresh)
        return -ENOMEM;
    fresh->cache = cache;
    fresh->settings = settings;
    atomic_init(&fresh->unwarned, warn ? ~quiet : 0);
    *diagnosis = fresh;
    if (!has_final_output(environment))
        return 0;

    identify(fresh);
    if (environment->stats_file)
        fresh->file = stats_file_start(environment->stats_file, warn, take_snapshot, fresh);
    pthread_mutex_lock(&process->lock);
    fresh->next = process->unfinished;
    process->unfinished = fresh;
    pthread_mutex_unlock(&process->lock);
    return 0;
}

static void print_advice(const char *trouble, const char *remedy)
{
    log_line(NULL, "advice: %s. %s", trouble, remedy);
}

/* Prints nothing if the caches were never used, as libraries open and close caches just to try a device. */
static void advise(struct totals *totals)
{
    if (stats_acquires(&totals->stats) || totals->stats.refusals) {
        log_line(NULL, "advice: %s", advice_summary(&totals->stats).text);
        if (!advice_give(totals, print_advice))
            log_line(NULL, "advice: nothing needs a remedy");
    }
    *totals = (struct totals){0};
}

/* Take a cache off the list and write its final statistics. If that empties the list, print the advice on them all. */
static void finish(struct diagnosis **link)
{
    struct diagnosis *const diagnosis = *link;

    *link = diagnosis->next;
    stats_file_stop(diagnosis->file);
    if (diagnosis->settings->environment.stats) {
        const struct snapshot *const last = take_snapshot(diagnosis);

        log_bare("%s", statistics_line(&last->stats, diagnosis->settings).text);
        if (diagnosis->settings->environment.advice)
            totals_add(&process->totals, last);
    }
    if (!process->unfinished)
        advise(&process->totals);
}

void diagnosis_close(struct diagnosis *diagnosis)
{
    if (has_final_output(&diagnosis->settings->environment)) {
        struct diagnosis **link = &process->unfinished;
        int cancel_state;

        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
        pthread_mutex_lock(&process->lock);
        while (*link && *link != diagnosis)
            link = &(*link)->next;
        if (*link)
            finish(link);
        pthread_mutex_unlock(&process->lock);
        pthread_setcancelstate(cancel_state, NULL);
    }
    os_unmap(diagnosis, sizeof(*diagnosis));
}

/* Runs after the program's own destructors. The wait is bounded, as a signal handler may call exit() inside a close. */
__attribute__((destructor(101))) static void finish_at_exit(void)
{
    if (!lock_within(&process->lock, SECOND))
        return;
    while (process->unfinished)
        finish(&process->unfinished);
    pthread_mutex_unlock(&process->lock);
}

/* Fill in the name and range of the mapping that holds @use. Returns the processor time that this took. */
static int64_t name_by_lookup(struct hotspot *use)
{
    const int64_t start = clock_read(CLOCK_THREAD_CPUTIME_ID);
    struct mapping mapping;
    const bool found = maps_find(use->addr, &mapping) == 0;
    const size_t length = found ? strlen(mapping.name) : 0, most = sizeof(use->name) - sizeof("...");

    /* The name must fit in one line of a message. A long path loses its start, as its end says more. */
    if (length)
        snprintf(use->name, sizeof(use->name), "%s%.*s", length > most ? "..." : "", (int)most,
                 mapping.name + (length > most ? length - most : 0));
    else
        snprintf(use->name, sizeof(use->name), "%s", found ? "anonymous memory" : "memory outside any mapping");
    for (char *at = use->name; *at; at++)
        if ((unsigned char)*at < ' ')
            *at = '?';
    use->start = found ? mapping.start : 0;
    use->end = found ? mapping.end : 0;
    return clock_read(CLOCK_THREAD_CPUTIME_ID) - start;
}

/*
 * If the bucket is too low for a look-up, name @use after the mapping that was last seen at its address, and return
 * true. The second half of the bucket is kept for addresses at which no mapping has been seen. Needs the table's lock.
 */
static bool name_from_table(const struct diagnosis *diagnosis, struct hotspot *use, int64_t now)
{
    const struct hotspot *const known = hotspots_find(&diagnosis->table, use->addr, use->reason);

    if (diagnosis->bucket_full_at - now < (known ? BUCKET / 2 : BUCKET))
        return false;
    snprintf(use->name, sizeof(use->name), "%s", known ? known->name : "memory that was not looked up");
    use->start = known ? known->start : 0;
    use->end = known ? known->end : 0;
    return true;
}

/* Name @use and add it to the table. Then overwrite it with its entry, which has the sums so far. */
static void count_miss(struct diagnosis *diagnosis, struct hotspot *use)
{
    const int64_t now = clock_now();

    if (!lock_within(&diagnosis->table_lock, TABLE_LOCK_TIMEOUT))
        return;
    if (!name_from_table(diagnosis, use, now)) {
        pthread_mutex_unlock(&diagnosis->table_lock);
        const int64_t cost = name_by_lookup(use);
        if (!lock_within(&diagnosis->table_lock, TABLE_LOCK_TIMEOUT))
            return;
        diagnosis->bucket_full_at = MAX(diagnosis->bucket_full_at, now) + cost * LOOKUP_SHARE;
    }
    *use = *hotspots_add(&diagnosis->table, use);
    pthread_mutex_unlock(&diagnosis->table_lock);
}

static void warn_of(struct diagnosis *diagnosis, const struct hotspot *hotspot)
{
    const unsigned bit = 1U << hotspot->reason;
    const struct advice advice = advice_for_reason(hotspot->reason);

    if (atomic_fetch_and_explicit(&diagnosis->unwarned, ~bit, memory_order_relaxed) & bit)
        log_line(
            diagnosis->settings->name,
            "%s is registered anew for each use (%" PRIu64 " so far, the last of %s at 0x%" PRIx64 "), because %s. %s",
            hotspot->name, hotspot->count, log_size(hotspot->length).text, hotspot->addr, advice.cause, advice.remedy);
}

void diagnosis_note(struct diagnosis *diagnosis, uintptr_t addr, size_t length, int reason, uint64_t nanoseconds)
{
    const bool may_warn =
        reason != REASON_MISS && atomic_load_explicit(&diagnosis->unwarned, memory_order_relaxed) & 1U << reason;

    /* HEAP_END is normal in a growing heap, so it gets neither a look-up nor a warning. */
    if ((!may_warn && !diagnosis_wants_misses(&diagnosis->settings->environment)) ||
        reason == PINCACHE_UNCACHED_HEAP_END)
        return;

    struct hotspot use = {.reason = reason, .count = 1, .pin_nanoseconds = nanoseconds, .addr = addr, .length = length};
    const int saved_errno = errno;
    int cancel_state;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    count_miss(diagnosis, &use);
    if (may_warn && use.count >= WARN_AFTER)
        warn_of(diagnosis, &use);
    pthread_setcancelstate(cancel_state, NULL);
    errno = saved_errno;
}
