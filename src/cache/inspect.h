/* Looking at a cache: its statistics, and the dump of its regions. */
#ifndef CACHE_INSPECT_H
#define CACHE_INSPECT_H

#include <pincache/pincache.h>

struct pincache_stats inspect_stats(struct pincache *cache);

/* Print the line of statistics to stderr. */
void inspect_print_stats(struct pincache *cache);

#endif
