/*
 * The quota: counters of bytes and regions, and their limits. It takes no lock and calls nothing.
 *
 * - A region is charged from before its pin until after its unpin, in whole pages, and overlaps count twice, as they do
 *   in the kernel. So the backend never sees more than the limits.
 * - A request that keeps losing the room that it makes may reserve some, which other requests then leave free.
 * - The quota also totals the part of the charge that is held by parked records and by regions that will not unpin.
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

/* Starts as zeros, except for the limits. */
struct quota {
    uint64_t max_bytes[MEMORY_ANY], max_regions;
    _Alignas(CACHE_LINE) struct total charged;
    struct total reserved;
    _Atomic uint64_t ceiling; /* the host bytes at which the backend last said that it was full, or 0 */
    /* What is held is the difference of these two. Both only grow, which is what quota_held_since() relies on. */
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

/* How much of @amount quota_charge() would lack now. */
struct amount quota_lacks(const struct quota *quota, struct amount amount, bool my_turn);

/* Replace the reservation. One thread at a time. */
void quota_reserve(struct quota *quota, struct amount amount);

/* So that the total never overstates, call the first after a region becomes held, and the second before that ends. */
void quota_hold(struct quota *quota, struct amount amount, bool merged);
void quota_let_go(struct quota *quota, struct amount amount);

/* A lower bound on what has been held without a break since @before was read from `ever_held`. */
struct amount quota_held_since(const struct quota *quota, struct amount before);

/* The byte limit divided among @threads, which is the longest that a merged region may be; or SIZE_MAX for no limit. */
uint64_t quota_share(const struct quota *quota, size_t threads);

#endif
