/* Where the fast path of hit.c goes on when it has no hit. */
#ifndef CACHE_ACQUIRE_H
#define CACHE_ACQUIRE_H

#include <pincache/pincache.h>

/*
 * Which public call this is, unless it is pincache_acquire(). These travel among the request's flags, which frees a
 * register for a sixth argument. No untagged request may have these bits, and a record's state leaves them clear.
 */
enum { CALL_KEYED = 1 << 18, CALL_LOOKUP = 1 << 19, CALL_FLAGS = CALL_KEYED | CALL_LOOKUP };

/*
 * The whole of that call, whose arguments are not checked yet. It first ends the lease @taken, unless that is NULL.
 * For CALL_KEYED, @lease is the member of a struct pincache_keyed.
 */
int acquire_slowly(struct pincache *cache, uintptr_t addr, size_t length, unsigned flags, struct pincache_lease **lease,
                   struct pincache_lease *taken) __attribute__((visibility("hidden")));

#endif
