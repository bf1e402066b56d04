/*
 * Which memory the kernel monitor does not watch, and why. A reason is an enum pincache_uncached_reason.
 *
 * The monitor watches only memory that cannot lose its pages without an event. That is private anonymous memory,
 * hugetlb included, and private mappings of the executable, which nobody may write to or truncate while it runs.
 */
#ifndef MONITOR_UNWATCHABLE_H
#define MONITOR_UNWATCHABLE_H

#include "monitor/maps.h"

/* @files says whether the kernel can watch mappings of files. These two must not overlap any other call here. */
void unwatchable_open(bool files);
void unwatchable_close(void);

/* Why @mapping cannot be watched, or MONITOR_WATCHING if it can. */
int unwatchable_reason(const struct mapping *mapping);

/*
 * Remember that @range was refused for @reason. Before Linux 6.11, each use of it would otherwise scan all mappings.
 *
 * A refusal that is out of date costs a registration for one use, and one that is missing costs a scan. Neither can
 * make a hit stale.
 */
void unwatchable_remember(struct range range, int reason);

/* The reason for which part of @range was refused, or MONITOR_WATCHING if none is remembered. */
int unwatchable_recall(struct range range);

#endif
