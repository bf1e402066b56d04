/* The checks of this machine. Each prints its findings. */
#ifndef INFO_CHECKS_H
#define INFO_CHECKS_H

#include <pincache/pincache.h>
#include <stdbool.h>

#include "findings.h"

void check_version(void);
void check_vector(void);
void check_membarrier(void);
void check_memlock(void);

/* Returns whether a cache can be opened. Unsets the PINCACHE_* variables, so that they affect no later check. */
bool check_settings(void);

/* The kernel monitor, what it costs the program, and the hooks. */
void check_monitor(void);
void check_mprotect(void);

/* Where libpincache-hooks is installed. */
const char *hooks_path(void);

/* What each monitor caches. check_memory() runs this program again with the option below, which calls try_memory(). */
void check_memory(void);
#define TRY_MEMORY_OPTION "try-memory"
_Noreturn void try_memory(void);

/* NULL in a build without that backend. */
__attribute__((weak)) void check_verbs(void);
__attribute__((weak)) void check_uring(void);

/* Open a cache on a backend that pins nothing, but has the same default limit as the real backends. */
int trial_open(enum pincache_monitor monitor, struct pincache **cache);

/* Open such a cache, take its statistics, and close it. */
int trial_stats(enum pincache_monitor monitor, struct pincache_stats *stats);

/* Pin one page through @cache, and close the cache. */
int trial_pin(struct pincache *cache);

#endif
