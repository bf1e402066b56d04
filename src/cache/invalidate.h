/* Invalidation, for the rest of the library. */
#ifndef CACHE_INVALIDATE_H
#define CACHE_INVALIDATE_H

#include "monitor/event.h"

/* What the monitor reports to: kill the watched regions that overlap [first, last], in every cache. */
void invalidate_watched(enum monitor_event event, uintptr_t first, uintptr_t last);

#endif
