/*
 * What the monitor remembers of the memory that it watches, in two sets.
 *
 * The known extents spare a miss the look-up and the registration. Each address in them is watched, or an event about
 * it is pending, so a reader first checks that no event is pending. They may lack any address, which costs a look-up.
 *
 * The watched mappings are only counted, against the budget. That set is an estimate, and no key depends on it.
 *
 * No call allocates or waits without bound, but for extents_open() and extents_close(). stress/model/extents.pml is the
 * model.
 */
#ifndef MONITOR_EXTENTS_H
#define MONITOR_EXTENTS_H

#include "monitor/ranges.h"

/* Start with empty sets, and a budget of an eighth of vm.max_map_count. Returns 0 or -ENOMEM. */
int extents_open(void);

/* Only extents_forget() may run beside this or after it. */
void extents_close(void);

/* Whether known extents cover @range. */
bool extents_cover(struct range range);

/* Whether the budget allows @mapping to be watched: there is some left, or part of @mapping is watched already. */
bool extents_admit(struct range mapping);

/* Call this before registering a mapping. It returns the sequence number for extents_learn(). */
uint64_t extents_begin(void);

/* Whether extents_begin() has been called since extents_open(). If not, there is nothing to forget. */
bool extents_begun(void);

/* A look-up after the registration showed @mapping. It is known, but for what has been forgotten since @sequence. */
void extents_learn(struct range mapping, uint64_t sequence);

/* Count @mapping as watched, but not as known. */
void extents_count(struct range mapping);

/* @range may have changed with no event. Safe inside malloc and in a signal handler. */
void extents_forget(struct range range);

/* The kernel says that @range is no longer mapped. */
void extents_unmapped(struct range range);

#endif
