/*
 * A cache that has anything to say at its end is on the process's list. Whoever takes it off, the closing thread or the
 * exiting one, says it, and holds the list's lock meanwhile, so that the cache cannot be freed under the other.
 */
#include "config/diagnosis.h"

#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <sys/utsname.h>

#include "base/fork.h"
#include "base/os.h"
#include "base/wait.h"
#include "config/advice.h"
#include "config/misses.h"
#include "config/stats_file.h"

/* How often one mapping goes uncached for one reason before the warning. */
enum { AGAIN_AND_AGAIN = 32 };

struct diagnosis {
    struct diagnosis_subject subject;
    bool print_stats, give_advice, counts_misses;
    _Atomic unsigned unwarned; /* a bit for each reason that may still get its warning */
    struct misses misses;
    struct stats_file *file;

    struct utsname system;
    uint64_t number, opened_us;
    int rank;
    int64_t opened;
    struct diagnosis *next;
};

struct process {
    pthread_mutex_t lock;
    struct diagnosis *unfinished;
    _Atomic uint64_t caches_opened;
    struct totals totals;     /* of the finished caches that have had no advice yet */
    struct snapshot snapshot; /* too large for the stack of some threads */
};

FORK_WIPED(struct process, process);

static void take_snapshot(struct diagnosis *diagnosis, struct snapshot *snapshot)
{
    const struct diagnosis_subject *const subject = &diagnosis->subject;

    snprintf(snapshot->host, sizeof(snapshot->host), "%s", diagnosis->system.nodename);
    snprintf(snapshot->name, sizeof(snapshot->name), "%s", subject->name ? subject->name : "");
    snprintf(snapshot->backend, sizeof(snapshot->backend), "%s", subject->backend ? subject->backend : "");
    snapshot->pid = (uint64_t)getpid();
    snapshot->cache = diagnosis->number;
    snapshot->opened_us = diagnosis->opened_us;
    snapshot->rank = diagnosis->rank;
    snapshot->elapsed_ms = (uint64_t)((clock_now() - diagnosis->opened) / MILLISECOND);
    /* The table first, so that it never counts more than the statistics do. */
    misses_copy(&diagnosis->misses, &snapshot->hotspots);
    snapshot->stats = subject->get_stats(subject->cache);
}

static void identify(struct diagnosis *diagnosis)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    uname(&diagnosis->system);
    diagnosis->number = atomic_fetch_add_explicit(&process->caches_opened, 1, memory_order_relaxed) + 1;
    diagnosis->opened_us = (uint64_t)(now.tv_sec * (SECOND / MICROSECOND) + now.tv_nsec / MICROSECOND);
    diagnosis->opened = clock_now();
    diagnosis->rank = log_rank();
}

static bool has_last_words(const struct diagnosis *diagnosis)
{
    return diagnosis->print_stats || diagnosis->counts_misses;
}

int diagnosis_open(const struct diagnosis_subject *subject, const struct environment *environment,
                   struct diagnosis **diagnosis)
{
    /*
     * These reasons get no warning. ASKED is the program's choice, and so is OFF, unless AUTO fell back and warned
     * itself. BUSY is no property of the memory: a healthy job meets it now and then.
     */
    const unsigned quiet = 1U << PINCACHE_UNCACHED_ASKED | 1U << PINCACHE_UNCACHED_OFF | 1U << PINCACHE_UNCACHED_BUSY;
    const bool warn = environment->log >= LOG_LEVEL_WARN;
    /* Not from malloc: only the cache points to it, from memory that LeakSanitizer does not scan. */
    struct diagnosis *const fresh = os_map(sizeof(*fresh));

    if (!fresh)
        return -ENOMEM;
    fresh->subject = *subject;
    fresh->print_stats = environment->stats;
    fresh->give_advice = environment->advice;
    fresh->counts_misses = diagnosis_wants_misses(environment);
    atomic_init(&fresh->unwarned, warn ? ~quiet : 0);
    *diagnosis = fresh;
    if (!has_last_words(fresh))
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
    log_line("advice: %s. %s", trouble, remedy);
}

/* Stacks open and close caches just to probe a device. Those that were never used get no advice. */
static void advise(struct totals *totals)
{
    if (stats_acquires(&totals->stats) || totals->stats.refusals) {
        log_line("advice: %s", advice_summary(&totals->stats).text);
        if (!advice_give(totals, print_advice))
            log_line("advice: nothing needs a remedy");
    }
    *totals = (struct totals){0};
}

/* Take a cache off the list, and say its last words. The last cache to go brings the advice on all. */
static void finish(struct diagnosis **link)
{
    struct diagnosis *const diagnosis = *link;

    *link = diagnosis->next;
    stats_file_stop(diagnosis->file);
    if (diagnosis->print_stats)
        diagnosis->subject.print_stats(diagnosis->subject.cache);
    if (diagnosis->give_advice) {
        take_snapshot(diagnosis, &process->snapshot);
        totals_add(&process->totals, &process->snapshot);
    }
    if (!process->unfinished)
        advise(&process->totals);
}

void diagnosis_close(struct diagnosis *diagnosis)
{
    if (has_last_words(diagnosis)) {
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
    for (struct wait wait = wait_for(SECOND); pthread_mutex_trylock(&process->lock) != 0;)
        if (!wait_pause(&wait))
            return;
    while (process->unfinished)
        finish(&process->unfinished);
    pthread_mutex_unlock(&process->lock);
}

static void warn_of(struct diagnosis *diagnosis, const struct hotspot *hotspot)
{
    const unsigned bit = 1U << hotspot->reason;
    const struct advice advice = advice_for_reason(hotspot->reason);

    if (atomic_fetch_and_explicit(&diagnosis->unwarned, ~bit, memory_order_relaxed) & bit)
        log_about(
            diagnosis->subject.name,
            "%s is registered anew for each use (%" PRIu64 " so far, the last of %s at 0x%" PRIx64 "), because %s. %s",
            hotspot->name, hotspot->count, log_size(hotspot->length).text, hotspot->addr, advice.cause, advice.remedy);
}

void diagnosis_note(struct diagnosis *diagnosis, uintptr_t addr, size_t length, int reason, uint64_t nanoseconds)
{
    const bool may_warn =
        reason != DIAGNOSIS_MISS && atomic_load_explicit(&diagnosis->unwarned, memory_order_relaxed) & 1U << reason;

    /* HEAP_END is normal in a growing heap, and is counted only in the statistics. */
    if ((!may_warn && !diagnosis->counts_misses) || reason == PINCACHE_UNCACHED_HEAP_END)
        return;

    struct hotspot use = {.reason = reason, .count = 1, .pin_nanoseconds = nanoseconds, .addr = addr, .length = length};
    const int saved_errno = errno;
    int cancel_state;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    misses_count(&diagnosis->misses, &use);
    if (may_warn && use.count >= AGAIN_AND_AGAIN)
        warn_of(diagnosis, &use);
    pthread_setcancelstate(cancel_state, NULL);
    errno = saved_errno;
}
