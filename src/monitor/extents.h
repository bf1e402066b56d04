/*
 * What the kernel monitor remembers of the memory that it watches, as two sets of ranges.
 *
 * - The known extents let a miss skip the look-up and the registration of its mapping. Every address in them is either
 *   watched or has an event pending, so a reader must first check that no event is pending. An address may be missing
 *   from them at any time, which only costs a look-up.
 * - The watched mappings are kept only to be counted against the budget. This set is an estimate, and an error in it
 *   cannot make a hit stale.
 *
 * Only extents_open() and extents_close() allocate or wait without bound. stress/model/extents.pml is the model.
 */
#ifndef MONITOR_EXTENTS_H
#define MONITOR_EXTENTS_H

#include "monitor/ranges.h"

/* Start with empty sets, and a budget of an eighth of vm.max_map_count. Returns 0 or -ENOMEM. */
int extents_open(void);

/* Only extents_begun() and extents_forget() may be called during this call or after it. */
void extents_close(void);

/* Whether known extents cover @range. */
bool extents_cover(struct range range);

/* Whether @mapping may be watched: either the budget is not spent, or part of @mapping is counted already. */
bool extents_admit(struct range mapping);

/* Call this before registering a mapping. It returns the sequence number for extents_learn(). */
uint64_t extents_begin(void);

/* Whether extents_begin() has been called since extents_open(). If not, there is nothing to forget. */
bool extents_begun(void);

/*
 * Add @mapping, which a look-up after its registration has shown, to both sets. Whatever has been forgotten since
 * extents_begin() returned @sequence stays unknown.
 */
void extents_learn(struct range mapping, uint64_t sequence);

/* Count @mapping against the budget, without adding it to the known extents. */
void extents_count(struct range mapping);

/* Take @range, which may have changed, out of the known extents. Safe inside malloc and in a signal handler. */
void extents_forget(struct range range);

/* Take @range, which has been unmapped, out of both sets. */
void extents_unmapped(struct range range);

#endif
