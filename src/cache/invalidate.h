/* Invalidation, for the rest of the library. */
#ifndef CACHE_INVALIDATE_H
#define CACHE_INVALIDATE_H

#include "cache/request.h"
#include "monitor/event.h"

/* What the monitors call. It kills the regions that the event concerns, in every cache. */
monitor_listener invalidate_on_event;

/* A tagged @request has missed, so its addresses belong to a new allocation. Kill the regions of other tags there. */
void invalidate_other_tags(struct pincache *cache, const struct request *request);

#endif
