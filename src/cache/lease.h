/*
 * A struct pincache_lease pointer is a tagged word. It is the address of a hazard pointer to the record, or for a
 * counted lease the record's address plus one. Under PINCACHE_CHECK, a counted lease has a serial number in its top
 * bits.
 */
#ifndef CACHE_LEASE_H
#define CACHE_LEASE_H

#include "cache/record.h"
#include "rcu/hazard.h"

enum { LEASE_COUNTED = 1, LEASE_SERIAL_SHIFT = 48 };

static inline struct pincache_lease *lease_of_hazard(struct hazard *hazard)
{
    return (struct pincache_lease *)hazard;
}

static inline struct pincache_lease *lease_of_count(struct record *record)
{
    return (struct pincache_lease *)((char *)record + LEASE_COUNTED);
}

static inline bool lease_is_counted(const struct pincache_lease *lease)
{
    return (uintptr_t)lease & LEASE_COUNTED;
}

static inline struct record *lease_record(const struct pincache_lease *lease)
{
    if (lease_is_counted(lease))
        return (struct record *)((uintptr_t)lease % ((uintptr_t)1 << LEASE_SERIAL_SHIFT) - LEASE_COUNTED);
    return hazard_object((const struct hazard *)lease);
}

/* pincache_release(), for a lease that no caller has seen. */
void lease_end(struct pincache_lease *lease);

#endif
