/* The only calls of the backend's pin and unpin. Callers hold no lock, and have opened no read section. */
#ifndef CACHE_BACKEND_H
#define CACHE_BACKEND_H

#include "cache/record.h"
#include "monitor/hooks.h"

/* Returns 0 or a negative errno, and adds the clock_ticks() that the call took to *@ticks. */
int backend_pin(struct pincache *cache, struct record *record, uint64_t *ticks);

/* Returns 0 or a negative errno. Success gives the region's charge back. After a failure, the charge counts as held. */
int backend_unpin(struct pincache *cache, struct record *record);

/* The hooks watch a region of their kind from before it is published until it is unpinned or abandoned. */
static inline void watch_hull(struct record *record)
{
    if (record->kind == KIND_HOOKS)
        hooks_watch(record_hull(record).base, record_hull(record).bound);
}

static inline void unwatch_hull(struct record *record)
{
    if (record->kind == KIND_HOOKS)
        hooks_unwatch(record_hull(record).base, record_hull(record).bound);
}

/* The unpins so far in all caches under the memlock limit. A pin after this call finds the room that they freed. */
uint64_t backend_memlock_unpins(void);

/* The clock_now() until which some unpinned region may still count against the memlock limit. */
int64_t backend_lingers_until(void);

#endif
