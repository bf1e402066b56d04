/* The same stale-key experiment for each real backend: free a buffer, get its address back, and transfer into it. */
#ifndef TESTS_REUSE_H
#define TESTS_REUSE_H

#include "recorder.h"

/* Have the kernel or the device fill [buffer, buffer + length) with @byte, through a lease from @cache. */
typedef void fill_function(struct pincache *cache, char *buffer, size_t length, char byte);

/*
 * Returns whether the transfer after the reuse landed in the new pages, and checks that it landed whole or not at all.
 * Tries both a mapping and a block from malloc. With @invalidate, the cache is told before the memory is freed.
 */
bool lands_after_reuse(struct pincache *cache, fill_function *fill, bool invalidate);

bool is_filled(const char *buffer, size_t length, char byte);

#endif
