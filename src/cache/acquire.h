/* The slow path behind the fast path of hit.c. */
#ifndef CACHE_ACQUIRE_H
#define CACHE_ACQUIRE_H

#include "cache/record.h"

/*
 * The fast path passes these to the slow path in the request's flags, as all six argument registers are taken. They are
 * not valid flags of an untagged request.
 */
enum {
    /* Which public function was called, if not pincache_acquire(). A record's state leaves these two bits clear. */
    CALL_KEYED = 1 << 18,
    CALL_LOOKUP = 1 << 19,
    /* An event may be pending. In record_state_has(), this flag rejects every record that the kernel watches. */
    CALL_UNWATCHED = RECORD_WATCHED,
    CALL_FLAGS = CALL_KEYED | CALL_LOOKUP | CALL_UNWATCHED,
};

/*
 * Do the whole call, whose arguments have not been validated yet. @taken is NULL, or a lease that the fast path took
 * and could not grant; this function grants or ends it. With CALL_KEYED, @lease points into a struct pincache_keyed.
 */
int acquire_slowly(struct pincache *cache, uintptr_t addr, size_t length, unsigned flags, struct pincache_lease **lease,
                   struct pincache_lease *taken) __attribute__((visibility("hidden")));

#endif
