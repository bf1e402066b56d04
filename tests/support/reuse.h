/* The same stale-key experiment for each real backend: free a buffer, get its address back, and transfer into it. */
#ifndef TESTS_REUSE_H
#define TESTS_REUSE_H

#include "recorder.h"

/* Have the kernel or the device fill [buffer, buffer + length) with @byte, through a lease from @cache. */
typedef void fill_function(struct pincache *cache, char *buffer, size_t length, char byte);

/*
 * Whether the second transfer landed in the new pages; if not, none of it may have. Tried with a mapping, and with a
 * block from malloc. With @invalidate, the cache is told before the memory goes.
 */
bool lands_after_reuse(struct pincache *cache, fill_function *fill, bool invalidate);

bool is_filled(const char *buffer, size_t length, char byte);

#endif
