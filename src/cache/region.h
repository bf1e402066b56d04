/* The steps in a region's life that are counted: pin, death and unpin. */
#ifndef CACHE_REGION_H
#define CACHE_REGION_H

#include "cache/cache.h"

/* What a region over @range is charged: whole pages. */
static inline uint64_t range_charge(const struct pincache *cache, struct interval range)
{
    return (range.bound | cache->page_mask) - (range.base & ~cache->page_mask) + 1;
}

static inline uint64_t region_charge(const struct pincache *cache, struct record *record)
{
    return range_charge(cache, record_interval(record));
}

/*
 * The only callers of pin and unpin. The caller holds no lock, and has opened no read section of its own.
 * Where region_try_pin() asks once, region_pin() evicts and asks again while the backend is full. An unpin that
 * succeeds gives the region's charge back.
 */
int region_try_pin(struct pincache *cache, struct record *record);
int region_pin(struct pincache *cache, struct record *record);
bool region_unpin(struct pincache *cache, struct record *record);

/*
 * Kill @record if it has one of the flags in @when, which are LIVE or ALIVE, and return whether this call
 * did. In a read section or under a lease. Safe inside malloc. The caller announces the work.
 */
bool region_kill(struct pincache *cache, struct record *record, uint64_t when);

#endif
