/* What people are told, if the log level asks for it. */
#ifndef CACHE_REPORT_H
#define CACHE_REPORT_H

#include "cache/cache.h"

void report_open(const struct pincache *cache);
void report_close(const struct pincache *cache);
void report_call(const struct pincache *cache, const char *call, const struct pincache_region *region, int error);
void report_no_room(struct pincache *cache, uint64_t bytes, int error);
void report_backend_full(struct pincache *cache, uint64_t bytes, int error);
void report_unpin_failure(struct pincache *cache, const struct pincache_region *region, int error);

/* Returns -ENOMEM. */
int report_no_memory(struct pincache *cache);

#endif
