/* Each check adds its findings to the report. */
#ifndef INFO_CHECKS_H
#define INFO_CHECKS_H

#include <pincache/pincache.h>
#include <stdbool.h>

#include "report.h"

void check_version(void);
void check_vector(void);
void check_membarrier(void);
void check_memlock(void);

/* Returns whether a cache can be opened. Then takes the settings away, so that the other checks see the machine. */
bool check_settings(void);

/* The kernel monitor, and the hooks. */
void check_monitor(void);

/* NULL in a build without that backend. */
__attribute__((weak)) void check_verbs(void);
__attribute__((weak)) void check_uring(void);

/* Open a cache whose backend pins nothing and has the real ones' default limit, take its figures, and close it. */
int trial_stats(enum pincache_monitor monitor, struct pincache_stats *stats);

/* Pin one page through @cache, and close it. */
int trial_pin(struct pincache *cache);

#endif
