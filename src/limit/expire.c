#include "limit/expire.h"

#include <limits.h>

#include "base/clock.h"
#include "cache/cache.h"
#include "tree/walk.h"

enum { SWEEPS = 2 };

int64_t expire_next_sweep(const struct pincache *cache)
{
    const unsigned max_idle_ms = cache->settings.max_idle_ms;

    return max_idle_ms == UINT_MAX ? FOREVER : clock_now() + max_idle_ms * MILLISECOND / SWEEPS;
}

/* A new record is RECENT, so the first sweep that meets it initialises idle_sweeps. */
static bool has_expired(struct record *record, const struct hazard_set *hazards)
{
    const uint64_t state = record_state(record);

    if (!(state & RECORD_LIVE))
        return false;
    if (hazard_set_has(hazards, record) || record_leases(state)) {
        record_note_in_use(record);
    } else if (state & RECORD_RECENT) {
        record_begin_idling(record);
        record->idle_sweeps = 0;
    } else {
        return ++record->idle_sweeps >= SWEEPS;
    }
    return false;
}

void expire_sweep(struct pincache *cache)
{
    const struct srcu_reader reader = srcu_read_lock();
    uint64_t killed = 0;
    struct walk walk;

    hazard_scan(&cache->hazards, &cache->expiry_scan);
    for (walk_overlapping(&walk, tree_root(&cache->tree), 0, UINTPTR_MAX); walk_next(&walk);)
        if (has_expired(walk.at.value, &cache->expiry_scan))
            killed += reclaim_kill(cache, walk.at.value, RECORD_LIVE, CAUSE_EXPIRED);
    srcu_read_unlock(reader);
    if (killed) {
        count_up(&cache->counts.expirations, killed);
        reclaim_announce(&cache->reclaim);
    }
}
