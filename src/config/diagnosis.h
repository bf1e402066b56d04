/*
 * Tells the user why a cache does not help: the warning about memory that goes uncached again and again, the lines of
 * PINCACHE_STATS_FILE, and what PINCACHE_STATS prints at a close or at exit.
 */
#ifndef CONFIG_DIAGNOSIS_H
#define CONFIG_DIAGNOSIS_H

#include <pincache/pincache.h>

#include "config/hotspots.h"
#include "config/settings.h"

struct diagnosis;

/*
 * The last step of opening @cache. Until diagnosis_close(), any thread may read @settings and call
 * pincache_get_stats() on the cache. Returns 0 or -ENOMEM.
 */
int diagnosis_open(struct pincache *cache, const struct settings *settings, struct diagnosis **diagnosis);

/* Call after the last unpin, with no lock held, in the process that opened the cache. Blocks. */
void diagnosis_close(struct diagnosis *diagnosis);

/* Whether diagnosis_note() must be called for misses whose region is cached. It must for every uncached use. */
static inline bool diagnosis_wants_misses(const struct environment *environment)
{
    return environment->stats_file || environment->advice;
}

/*
 * Count an acquire of [addr, addr + length) that spent @nanoseconds in the backend's pin, and perhaps warn. @reason is
 * an enum pincache_uncached_reason or REASON_MISS. Call with no lock held, outside read sections. Keeps errno.
 */
void diagnosis_note(struct diagnosis *diagnosis, uintptr_t addr, size_t length, int reason, uint64_t nanoseconds);

#endif
