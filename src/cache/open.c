/* Opening and closing a cache. */
#include <limits.h>
#include <unistd.h>

#include "base/callback.h"
#include "base/clock.h"
#include "base/os.h"
#include "base/sanitizer.h"
#include "cache/backend.h"
#include "cache/cache.h"
#include "cache/check.h"
#include "cache/invalidate.h"
#include "cache/list.h"
#include "cache/thread.h"
#include "config/diagnosis.h"

/* An unpin may acquire, so closing unpins in rounds until nothing is left. After this many, misses are refused. */
enum { ROUNDS_WITH_MISSES = 3 };

/* Attach to the monitors that the settings ask for, and record in the settings which monitor is in use. */
static int attach_monitors(struct pincache *cache)
{
    const enum pincache_monitor asked = cache->settings.monitor;
    struct monitor_failure failure = {0};

    if (asked == PINCACHE_MONITOR_HOST || asked == PINCACHE_MONITOR_OFF)
        return 0;
    if (asked == PINCACHE_MONITOR_HOOKS || asked == PINCACHE_MONITOR_WIDE)
        cache->hooks = hooks_attach(invalidate_on_event, &failure);
    if (asked != PINCACHE_MONITOR_HOOKS)
        cache->kernel = monitor_attach(invalidate_on_event, &failure);

    if (cache->hooks || cache->kernel) {
        cache->settings.monitor = cache->hooks ? asked : PINCACHE_MONITOR_KERNEL;
        return 0;
    }
    if (asked == PINCACHE_MONITOR_KERNEL || asked == PINCACHE_MONITOR_HOOKS) {
        warn_monitor_failed(&cache->messages, &failure);
        return failure.error;
    }
    warn_monitor_off(&cache->messages, &failure);
    cache->settings.monitor = PINCACHE_MONITOR_OFF;
    return 0;
}

/* Set up what cannot fail. */
static void initialise(struct pincache *cache)
{
    const struct settings *const settings = &cache->settings;

    cache->messages.settings = settings;
    cache->opened = moment_now();
    cache->page_mask = (size_t)sysconf(_SC_PAGESIZE) - 1;
    cache->counted_only = settings->environment.check || tsan_present();
    cache->process = fork_id();
    cache->quota.max_bytes[MEMORY_HOST] = settings->max_bytes;
    cache->quota.max_bytes[MEMORY_DEVICE] = settings->max_device_bytes;
    cache->quota.max_regions = settings->max_regions;
    cache->reclaim.waker.thread_reclaims = settings->reclaim == PINCACHE_RECLAIM_THREAD;
    pthread_mutex_init(&cache->reclaim.lock, NULL);
    waiters_init(&cache->waiters);
    hazard_init(&cache->hazards);
}

/* Acquire what can fail. The caller has set up `deferred`, and calls destroy() after a failure. */
static int start(struct pincache *cache)
{
    const struct slab_type records = {
        .size = sizeof(struct record),
        .tail_offset = offsetof(struct record, tail),
        .type_stable = true,
        .may_zero = hand_is_done_with,
    };
    int error = tree_init(&cache->tree, &cache->deferred, false);

    if (!error)
        error = deferred_add_slab(&cache->deferred, &cache->records, &records);
    if (!error)
        error = hints_init(&cache->hints);
    if (!error)
        error = attach_monitors(cache);
    if (!error && (cache->reclaim.waker.thread_reclaims || cache->settings.max_idle_ms != UINT_MAX))
        error = thread_start(cache);
    if (!error && (error = diagnosis_open(cache, &cache->settings, &cache->diagnosis))) {
        reclaim_stop(&cache->reclaim);
        thread_stop(cache);
    }
    return error;
}

static void destroy(struct pincache *cache)
{
    if (cache->kernel)
        monitor_detach();
    if (cache->hooks)
        hooks_detach();
    waker_close_fd(&cache->reclaim.waker);
    hints_destroy(&cache->hints);
    deferred_destroy(&cache->deferred);
    os_unmap(cache, sizeof(*cache));
}

int pincache_open(const struct pincache_config *config, struct pincache **cache)
{
    if (!config || !cache)
        return -EINVAL;
    struct pincache *const opened = os_reserve(sizeof(*opened));
    if (!opened)
        return -ENOMEM;

    int error = settings_resolve(&opened->settings, config);
    if (!error)
        error = deferred_init(&opened->deferred);
    if (error) {
        os_unmap(opened, sizeof(*opened));
        return error;
    }
    initialise(opened);
    error = start(opened);
    if (error) {
        destroy(opened);
        return error;
    }
    lsan_add_root(opened, offsetof(struct pincache, hazards));
    check_open(opened);
    list_add(opened);
    debug_open(&opened->messages);
    *cache = opened;
    return 0;
}

static bool any_lease(struct pincache *cache)
{
    struct slab_cursor cursor = slab_walk(&cache->records);

    if (hazard_domain_has(&cache->hazards, NULL))
        return true;
    /* The counts are read after the hazard pointers, as in reclaim.c. */
    for (const struct record *record; (record = slab_next(&cursor));)
        if (record_leases(record_state(record)))
            return true;
    return false;
}

/* Try one last time to unpin each region, leased or not. Returns whether there was any. */
static bool unpin_all(struct pincache *cache, bool *failed)
{
    struct slab_cursor cursor = slab_walk(&cache->records);
    bool any = false;

    for (struct record *record; (record = slab_next(&cursor));) {
        if (!(record_state(record) & RECORD_CHARGED))
            continue;
        /* It dies first, so that the callback cannot lease it. */
        record_kill(record, RECORD_LIVE, CAUSE_CLOSED);
        if (backend_unpin(cache, record)) {
            unwatch_hull(record);
            record_uncharge(record);
            *failed = true;
        }
        any = true;
    }
    return any;
}

static int shut_down(struct pincache *cache)
{
    const struct pincache_backend *const backend = &cache->settings.backend;
    bool failed = false;

    async_stop(cache);
    reclaim_stop(&cache->reclaim);
    thread_stop(cache);
    for (unsigned rounds = 1; unpin_all(cache, &failed); rounds++)
        cache->closed = rounds >= ROUNDS_WITH_MISSES;
    cache->closed = true;
    /* Pairs with backend_unpin(). */
    tsan_acquire(&cache->quota);
    if (backend->close) {
        struct callback frame;

        callback_enter(&frame, cache);
        backend->close(backend->context);
        callback_leave(&frame);
    }
    diagnosis_close(cache->diagnosis);
    list_remove(cache);
    check_close(cache);
    lsan_remove_root(cache, offsetof(struct pincache, hazards));
    destroy(cache);
    return failed ? -EIO : 0;
}

static int check_may_close(const struct pincache *cache)
{
    const int error = cache_check(cache);

    return !error && (callback_would_deadlock(cache) || async_is_delivering(cache)) ? -EDEADLK : error;
}

int pincache_close(struct pincache *cache)
{
    const int error = check_may_close(cache);

    if (error)
        return error;
    if (async_is_busy(&cache->async))
        return -EBUSY;
    if (any_lease(cache)) {
        /* An unpin on another thread may hold a lease for a moment. The caller cannot know that, so wait for it. */
        two_phase_wait_for(&cache->reclaim.unpinning, 100 * MILLISECOND);
        if (any_lease(cache)) {
            if (cache->settings.environment.check)
                check_name_holders(cache);
            return -EBUSY;
        }
    }
    return shut_down(cache);
}

int pincache_force_close(struct pincache *cache)
{
    const int error = check_may_close(cache);

    return error ? error : shut_down(cache);
}
