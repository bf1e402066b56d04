/*
 * What libpincache-hooks shares with the monitor.
 *
 * The probe guards against one thing: an address that comes back before its unmap has been reported. It can only come
 * back through a call that hands out memory, and the hooks wrap those.
 *
 * - A new mapping cannot have a valid region, so its wrapper reports it at once, ahead of the kernel.
 * - A block from malloc may well have one, and libc maps memory for it where no wrapper sees. So its wrapper only takes
 *   the trust from its pages. A hit on a page that is not trusted probes, and if nothing is in flight, trusts it again.
 *
 * A request lies in one block, so any one of its pages speaks for all. Pages that share an entry cost each other a
 * probe, and no more.
 */
#ifndef MONITOR_HANDOUTS_H
#define MONITOR_HANDOUTS_H

#include <stdatomic.h>
#include <stdint.h>

#include "monitor/event.h"

enum { TRUST_PAGE_BITS = 12, TRUST_ENTRIES = 1 << 16 };

enum trust {
    TRUST_NONE,
    TRUST_CHECKING, /* a probe is under way, and counts only if the entry is still this afterwards */
    TRUST_GIVEN,
};

static inline unsigned trust_index(uintptr_t addr)
{
    return (addr >> TRUST_PAGE_BITS) % TRUST_ENTRIES;
}

enum wrapper {
    WRAPPER_BLOCK = 1, /* any of the malloc family, for more than a page */
    WRAPPER_MMAP = 2,
    WRAPPER_MREMAP = 4,
    WRAPPER_SBRK = 8,
    WRAPPER_SHMAT = 16,
    WRAPPER_THREAD = 32,
};

struct handouts {
    _Atomic uint8_t *trust;             /* TRUST_ENTRIES of enum trust */
    _Atomic(monitor_listener *) report; /* of new mappings; set by the one monitor that the hooks serve */
    unsigned (*wrappers_passed)(void);  /* by this thread, since it last asked */
};

/* The number changes with any of the above, so that libraries which do not match ignore each other. */
#define HANDOUTS pincache_handouts_2

#endif
