/* Where the fast path of hit.c goes on when it has no hit. */
#ifndef CACHE_ACQUIRE_H
#define CACHE_ACQUIRE_H

#include "cache/record.h"

/*
 * What the fast path adds to a request's flags, which frees a register for a sixth argument. No untagged request may
 * have these bits.
 */
enum {
    /* Which public call this is, unless it is pincache_acquire(). A record's state leaves these two clear. */
    CALL_KEYED = 1 << 18,
    CALL_LOOKUP = 1 << 19,
    /* An event may be pending. To record_state_has(), this flag rules out the records that the kernel watches. */
    CALL_UNWATCHED = RECORD_WATCHED,
    CALL_FLAGS = CALL_KEYED | CALL_LOOKUP | CALL_UNWATCHED,
};

/*
 * The whole of that call, whose arguments are not checked yet. It grants or ends the lease @taken, unless that is NULL.
 * For CALL_KEYED, @lease is the member of a struct pincache_keyed.
 */
int acquire_slowly(struct pincache *cache, uintptr_t addr, size_t length, unsigned flags, struct pincache_lease **lease,
                   struct pincache_lease *taken) __attribute__((visibility("hidden")));

#endif
