/* Where the fast path of hit.c goes on when it has no hit. */
#ifndef CACHE_ACQUIRE_H
#define CACHE_ACQUIRE_H

#include <pincache/pincache.h>

/* The whole of a public call, whose arguments are not checked yet. It first ends the lease @taken, unless NULL. */
typedef int acquire_path(struct pincache *cache, const void *addr, size_t length, unsigned flags,
                         struct pincache_lease **lease, struct pincache_lease *taken);

acquire_path acquire_slowly, lookup_slowly;

/* Here @lease is the member of a struct pincache_keyed. */
acquire_path acquire_keyed_slowly;

#endif
