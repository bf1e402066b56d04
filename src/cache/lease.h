/* A lease is the address of a slot that holds the record, or the record's address plus one, backed by its count. */
#ifndef CACHE_LEASE_H
#define CACHE_LEASE_H

#include "cache/slots.h"

static inline struct pincache_lease *lease_of_slot(struct lease_slot *slot)
{
    return (struct pincache_lease *)slot;
}

static inline struct pincache_lease *lease_of_count(struct record *record)
{
    return (struct pincache_lease *)((char *)record + 1);
}

static inline bool lease_is_counted(const struct pincache_lease *lease)
{
    return (uintptr_t)lease & 1;
}

static inline struct record *lease_record(const struct pincache_lease *lease)
{
    if (lease_is_counted(lease))
        return (struct record *)((uintptr_t)lease - 1);
    /* Whoever handed the lease to this thread has ordered the slot's filling. */
    return atomic_load_explicit(&((const struct lease_slot *)lease)->record, memory_order_acquire);
}

/* End a lease on a record that was not pinned for one use. */
static inline void lease_end(struct pincache_lease *lease)
{
    if (lease_is_counted(lease))
        /* Pairs with the load in slots_scan(). */
        atomic_fetch_sub_explicit(&lease_record(lease)->state, RECORD_LEASE, memory_order_release);
    else
        slot_empty((struct lease_slot *)lease);
}

#endif
