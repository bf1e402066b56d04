/*
 * Which memory the monitor does not watch, and why.
 *
 * It watches only what cannot lose its pages with no event: private anonymous memory, hugetlb included, and private
 * mappings of the executable, which nobody may write to or truncate while it runs. Reasons are those of enum
 * pincache_uncached_reason.
 */
#ifndef MONITOR_UNWATCHABLE_H
#define MONITOR_UNWATCHABLE_H

#include "monitor/maps.h"

/* @files says whether the kernel can watch a mapping of a file. No other call here may run beside these two. */
void unwatchable_open(bool files);
void unwatchable_close(void);

/* Why @mapping cannot be watched, or MONITOR_WATCHING if it can. */
int unwatchable_reason(const struct mapping *mapping);

/*
 * Where a look-up takes a scan of all mappings, refusals are remembered. One that is out of date costs a registration
 * for one use, and one that is missing costs a scan. Neither can make a hit stale.
 */
void unwatchable_remember(struct range range, int reason);

/* The remembered reason against some of @range, or MONITOR_WATCHING if there is none. */
int unwatchable_recall(struct range range);

#endif
