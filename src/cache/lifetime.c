/* Opening and closing a cache. */
#include <unistd.h>

#include "base/callback.h"
#include "base/clock.h"
#include "base/os.h"
#include "cache/cache.h"
#include "cache/region.h"
#include "cache/report.h"
#include "cache/roster.h"

/* An unpin may acquire, so closing sweeps more than once. After this many sweeps, misses are refused. */
enum { OPEN_SWEEPS = 3 };

static int start(struct pincache *cache)
{
    const struct slab_type records = {
        .size = sizeof(struct record),
        .tail_offset = offsetof(struct record, tail),
        .type_stable = true,
    };
    int error = tree_init(&cache->tree, false, &records);

    if (error)
        return error;
    slots_init(&cache->slots);
    error = hints_init(&cache->hints);
    if (!error)
        error = reclaim_start(cache);
    if (error) {
        hints_destroy(&cache->hints);
        arena_destroy(&cache->tree.arena);
    }
    return error;
}

int pincache_open(const struct pincache_config *config, struct pincache **cache)
{
    if (!config || !cache)
        return -EINVAL;
    struct pincache *const made = os_map(sizeof(*made));
    if (!made)
        return -ENOMEM;

    int error = settings_resolve(config, &made->settings, &made->backend);
    if (!error) {
        snprintf(made->name, sizeof(made->name), "%s", made->backend.name ? made->backend.name : "unnamed");
        made->backend.name = made->name;
        made->page_mask = (size_t)sysconf(_SC_PAGESIZE) - 1;
        made->process = fork_id();
        error = start(made);
    }
    if (error) {
        os_unmap(made, sizeof(*made));
        return error;
    }
    roster_add(made);
    report_open(made);
    *cache = made;
    return 0;
}

static bool any_lease(struct pincache *cache)
{
    struct slab_cursor cursor = slab_walk(&cache->tree.arena.items);

    if (!slots_all_empty(&cache->slots))
        return true;
    /* Counts after slots, as in slots_scan(). Pairs with the decrements in lease_end() and release_once(). */
    for (const struct record *record; (record = slab_next(&cursor));)
        if (record_leases(atomic_load_explicit(&record->state, memory_order_acquire)))
            return true;
    return false;
}

/* Give each pinned record its last try. Returns whether there was any. */
static bool sweep(struct pincache *cache, bool *failed)
{
    struct slab_cursor cursor = slab_walk(&cache->tree.arena.items);
    bool any = false;

    for (struct record *record; (record = slab_next(&cursor));) {
        /* Pairs with go_live() in miss.c. Dead first, so that the callback cannot lease it. */
        if (atomic_fetch_and_explicit(&record->state, ~(RECORD_LIVE | RECORD_PINNED), memory_order_acquire) &
            RECORD_PINNED) {
            *failed |= !region_unpin(cache, record);
            any = true;
        }
    }
    return any;
}

static int shut_down(struct pincache *cache)
{
    bool failed = false;

    reclaim_stop(cache);
    for (unsigned sweeps = 1; sweep(cache, &failed); sweeps++)
        cache->closed = sweeps >= OPEN_SWEEPS;
    cache->closed = true;
    if (cache->backend.close) {
        struct callback frame;

        callback_enter(&frame, cache);
        cache->backend.close(cache->backend.context);
        callback_leave(&frame);
    }

    report_close(cache);
    roster_remove(cache);
    if (cache->settings.monitor == PINCACHE_MONITOR_KERNEL)
        monitor_detach();
    waker_close(&cache->reclaim.waker);
    pthread_mutex_destroy(&cache->reclaim.lock);
    hints_destroy(&cache->hints);
    arena_destroy(&cache->tree.arena);
    os_unmap(cache, sizeof(*cache));
    return failed ? -EIO : 0;
}

static int check_close(const struct pincache *cache)
{
    const int error = cache_check(cache);

    return !error && callback_would_deadlock(cache) ? -EDEADLK : error;
}

int pincache_close(struct pincache *cache)
{
    const int error = check_close(cache);

    if (error)
        return error;
    if (any_lease(cache)) {
        /* An unpin on the cache's own thread may have taken it for a moment, which the caller cannot know. */
        two_phase_wait_until(&cache->reclaim.unpinning, clock_now() + 100 * MILLISECOND);
        if (any_lease(cache))
            return -EBUSY;
    }
    return shut_down(cache);
}

int pincache_force_close(struct pincache *cache)
{
    const int error = check_close(cache);

    return error ? error : shut_down(cache);
}
