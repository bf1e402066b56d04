/*
 * The quota: counters of bytes and regions, and their limits. It takes no lock and calls nothing.
 *
 * - A region is charged from before its pin until after its unpin, in whole pages, and overlaps count twice, as they do
 *   in the kernel. So the backend never sees more than the limits.
 * - A request that keeps losing the room that it makes may reserve some, which other requests then leave free.
 * - Of the charge, the quota knows the part that is held by parked records and by regions that will not unpin.
 */
#ifndef LIMIT_QUOTA_H
#define LIMIT_QUOTA_H

#include <stdatomic.h>
#include <stdbool.h>

#include "base/compiler.h"

/* Each kind of memory has a limit on its bytes. The limit on regions is common to both. */
enum memory { MEMORY_HOST, MEMORY_DEVICE, MEMORY_ANY };

/* Some bytes of one kind of memory, and some regions. */
struct amount {
    enum memory memory;
    uint64_t bytes, regions;
};

struct total {
    _Atomic uint64_t bytes[MEMORY_ANY], regions;
};

/* Starts as zeros, but for the limits. */
struct quota {
    uint64_t max_bytes[MEMORY_ANY], max_regions;
    _Alignas(CACHE_LINE) struct total charged;
    struct total reserved;
    _Atomic uint64_t ceiling; /* the host bytes that were charged when the backend last said that it was full, or 0 */
    /* Both only grow, so that a reader can tell what stayed held from one moment until a later one. */
    _Alignas(CACHE_LINE) struct total ever_held;
    struct total ever_let_go;
    _Atomic uint64_t longest_merged; /* no merged region that is held is longer */
};

static inline struct amount total_read(const struct total *total, enum memory memory)
{
    /* Both pair with total_add() and quota_uncharge(). */
    return (struct amount){memory, atomic_load_explicit(&total->bytes[memory], memory_order_acquire),
                           atomic_load_explicit(&total->regions, memory_order_acquire)};
}

/* Charge @amount if it is free now. Only a request whose turn it is may take what is reserved. */
bool quota_charge(struct quota *quota, struct amount amount, bool my_turn);
void quota_uncharge(struct quota *quota, struct amount amount);

/* How much of @amount such a charge would lack. */
struct amount quota_lacks(const struct quota *quota, struct amount amount, bool my_turn);

/* Replace the reservation. One thread at a time. */
void quota_reserve(struct quota *quota, struct amount amount);

/* A region becomes held, and stops being so. Count the first late and the second early, so that neither overstates. */
void quota_hold(struct quota *quota, struct amount amount, bool merged);
void quota_let_go(struct quota *quota, struct amount amount);

/* Given @before, an earlier reading of `ever_held`: at least this much has been held all the time since. */
struct amount quota_held_since(const struct quota *quota, struct amount before);

/* The longest that a merged region may be if each of @threads leased one and all were to fit; or SIZE_MAX. */
uint64_t quota_share(const struct quota *quota, size_t threads);

#endif
