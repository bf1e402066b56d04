/* A recorder whose backend has room for only so many pages, which several caches may share. */
#ifndef TESTS_LIMIT_FULL_BACKEND_H
#define TESTS_LIMIT_FULL_BACKEND_H

#include "support/recorder.h"

struct capacity {
    counter used;
    uint64_t limit;
    int error; /* what a pin returns when it does not fit */
};

static inline int take_pages(struct recorder *recorder, struct registration *registration)
{
    struct capacity *const capacity = recorder->shared;
    const uint64_t pages = (registration->region.length + PAGE - 1) / PAGE;
    uint64_t used = get(&capacity->used);

    do {
        if (used + pages > capacity->limit)
            return capacity->error;
    } while (!atomic_compare_exchange_weak_explicit(&capacity->used, &used, used + pages, memory_order_relaxed,
                                                    memory_order_relaxed));
    return 0;
}

static inline int give_pages(struct recorder *recorder, const struct registration *registration)
{
    struct capacity *const capacity = recorder->shared;

    atomic_fetch_sub_explicit(&capacity->used, (registration->region.length + PAGE - 1) / PAGE, memory_order_relaxed);
    return 0;
}

static inline struct recorder *open_with_capacity(struct capacity *capacity, uint64_t backend_flags)
{
    struct recorder *const recorder = recorder_new();
    const struct pincache_config config = recorder_config(recorder, PINCACHE_MONITOR_HOST);

    recorder->on_pin = take_pages;
    recorder->on_unpin = give_pages;
    recorder->shared = capacity;
    recorder->backend.flags = backend_flags;
    CHECK(pincache_open(&config, &recorder->cache) == 0);
    return recorder;
}

#endif
