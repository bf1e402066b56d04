/* Who is registering, told by the object that the call returns to, and what that caller may be given. */
#ifndef PRELOAD_CALLERS_H
#define PRELOAD_CALLERS_H

#include <stdatomic.h>
#include <stdint.h>

#include "base/compiler.h"

enum caller {
    CALLER_PLAIN,  /* an unknown object: it was right without a cache, and may rely on revocation */
    CALLER_REMOTE, /* the same, under pincache-run --remote */
    CALLER_UCX,
    CALLER_PASSES, /* it is skipped, or has a cache of its own above us: every call goes to libibverbs */
};

enum { CALLER_BITS = 2, CALL_SITE_BITS = 10 };

/* A direct-mapped cache. Each word is a return address, shifted left by CALLER_BITS, and its enum caller. */
extern _Atomic uintptr_t call_sites[1 << CALL_SITE_BITS];

enum caller caller_identify(const void *return_address);

static inline _Atomic uintptr_t *call_site(const void *return_address)
{
    return &call_sites[(uintptr_t)return_address % ARRAY_SIZE(call_sites)];
}

static inline enum caller caller_at(const void *return_address)
{
    const uintptr_t known = atomic_load_explicit(call_site(return_address), memory_order_relaxed) ^
                            (uintptr_t)return_address << CALLER_BITS;

    return likely(known <= CALLER_PASSES) ? (enum caller)known : caller_identify(return_address);
}

/* Warn if the calling object has a stack linked into it, whose cache pincache-run has turned off in vain. */
void caller_check_for_hidden_stack(const void *return_address);

/* Print one line on stderr, unless PINCACHE_LOG is off. */
__attribute__((format(printf, 1, 2))) void warning(const char *format, ...);

#endif
