/* Who is calling libibverbs, which decides what may be cached. A caller is the ELF object that a call returns to. */
#ifndef PRELOAD_CALLERS_H
#define PRELOAD_CALLERS_H

#include <stdatomic.h>
#include <stdint.h>

#include "base/compiler.h"

enum caller {
    CALLER_PLAIN,  /* an unknown object: it expects no cache, and may rely on ibv_dereg_mr() revoking a key */
    CALLER_REMOTE, /* the same, under pincache-run --remote */
    CALLER_UCX,
    CALLER_PASSES, /* named by --skip, or already behind a cache: every call passes through to libibverbs */
};

enum { CALLER_BITS = 2, CALL_SITE_BITS = 10 };

/*
 * A direct-mapped cache of callers. Each word is a return address shifted left by CALLER_BITS, with its enum caller in
 * the low bits. A word publishes nothing else, so relaxed accesses are enough.
 */
extern _Atomic uintptr_t call_sites[1 << CALL_SITE_BITS];

/* The slow path of caller_at(): find the object, and enter the answer in call_sites. */
enum caller caller_identify(const void *return_address);

static inline _Atomic uintptr_t *call_site(const void *return_address)
{
    return &call_sites[(uintptr_t)return_address % ARRAY_SIZE(call_sites)];
}

static inline enum caller caller_at(const void *return_address)
{
    /* If the word is for this return address, the XOR leaves only the enum caller. */
    const uintptr_t known = atomic_load_explicit(call_site(return_address), memory_order_relaxed) ^
                            (uintptr_t)return_address << CALLER_BITS;

    return likely(known <= CALLER_PASSES) ? (enum caller)known : caller_identify(return_address);
}

/* Warn if UCX is linked into the calling object. Its own cache is off, and as a plain caller it will not get ours. */
void caller_warn_of_embedded_ucx(const void *return_address);

/* Print one line on stderr, unless PINCACHE_LOG is off. */
__attribute__((format(printf, 1, 2))) void warning(const char *format, ...);

#endif
