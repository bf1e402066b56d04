/*
 * Room under the limits. A region is charged from before its pin until after its unpin, in whole pages, and overlaps
 * count twice, as they do in the kernel. So the backend never sees more than the limits.
 */
#ifndef CACHE_ROOM_H
#define CACHE_ROOM_H

#include <pincache/pincache.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "base/compiler.h"

struct amount {
    uint64_t bytes, regions;
};

struct room {
    _Alignas(CACHE_LINE) _Atomic uint64_t bytes;
    _Atomic uint64_t regions;
    _Atomic uint64_t claim;   /* bytes that others leave free, with one region, for a request that keeps losing */
    _Atomic uint64_t ceiling; /* the bytes that were charged when the backend last said that it was full, or 0 */
    _Atomic uintptr_t hand;   /* see evict.c */
};

/* Charge one region of @bytes, evicting and waiting if need be. 0, -ENOMEM if it could never fit, or -EAGAIN. */
int room_reserve(struct pincache *cache, uint64_t bytes);

/* Charge @bytes more if they are free now. */
bool room_extend(struct pincache *cache, uint64_t bytes);

void room_give_back(struct pincache *cache, struct amount amount);

/* The longest that a merged region may be: if every thread leased one, they would all still fit. */
size_t room_share(const struct pincache *cache);

/* Count an unpin and give its charge back; and read a number that changes with each that could relieve @cache. */
void room_unpinned(struct pincache *cache, uint64_t bytes);
uint64_t room_unpins(const struct pincache *cache);

/* The clock_now() until which some unpinned region may still count against the memlock limit. */
int64_t room_lingers_until(void);

/* Have other misses wait, for up to a second, so that they stop taking the backend's room. False if one has a claim. */
bool room_claim_all(struct pincache *cache);
void room_unclaim_all(struct pincache *cache);

/*
 * The backend is full. Evict about @bytes, from the siblings too if @memlock, or wait for other threads' unpins.
 * Returns whether there has been any since room_unpins() gave @unpins.
 */
bool room_relieve(struct pincache *cache, uint64_t bytes, bool memlock, uint64_t unpins);

#endif
