/* The old names of validation.h. */
#ifndef MONITOR_TRUST_H
#define MONITOR_TRUST_H

#include "monitor/handouts.h"
#include "monitor/uffd.h"
#include "monitor/wrappers.h"

#define trust_attach(listener) (validation_attach(listener), validation_table)
#define trust_mappings_wrapped wrappers_see_mappings

static inline bool trust_probe(int uffd, _Atomic uint8_t *page)
{
    _Atomic uint8_t *const entry = validation_begin((uintptr_t)(page - HOOKS_SHARED->pages) << VALIDATION_PAGE_BITS, 1);
    const bool idle = uffd_probe(uffd) == UFFD_IDLE;

    validation_end(entry, idle);
    return idle;
}

#endif
