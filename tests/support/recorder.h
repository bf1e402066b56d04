/* A cache on the backend that all tests share. It pins nothing, records every call and checks the cache's promises. */
#ifndef TESTS_RECORDER_H
#define TESTS_RECORDER_H

#include <pincache/pincache.h>

#include "harness.h"

enum { REMEMBERED_PINS = 4096 };

/* A region's handle. It is allocated by pin and freed by unpin, as in libibverbs, so a sanitizer sees a late use. */
struct registration {
    uint64_t number; /* counts from 1 */
    struct pincache_region region;
    uint64_t note, page_notes[8]; /* for on_pin */
};

struct recorder {
    struct pincache *cache;
    struct pincache_backend backend;
    counter pins, unpins, closes;
    counter bytes_ever;            /* of all pins that succeeded, in whole pages */
    counter bytes, regions;        /* from the start of a pin to the end of its unpin */
    size_t max_bytes, max_regions; /* checked at each pin, unless 0 */
    counter times_unpinned[REMEMBERED_PINS];
    /* Optional; set them before other threads use the cache. A result other than 0 makes the call fail. */
    int (*on_pin)(struct recorder *recorder, struct registration *registration);
    int (*on_unpin)(struct recorder *recorder, const struct registration *registration);
    void *shared;
};

/* A recorder without a cache yet, and a config for one. Free it with free(). */
struct recorder *recorder_new(void);
struct pincache_config recorder_config(const struct recorder *recorder, enum pincache_monitor monitor);

struct recorder *recorder_open(enum pincache_monitor monitor, enum pincache_reclaim reclaim);

/* Under the HOST monitor. 0 is the default. */
struct recorder *open_limited(size_t max_bytes, size_t max_regions, enum pincache_reclaim reclaim);

static inline struct recorder *open_manual(void)
{
    return recorder_open(PINCACHE_MONITOR_HOST, PINCACHE_RECLAIM_MANUAL);
}

static inline struct recorder *open_threaded(void)
{
    return recorder_open(PINCACHE_MONITOR_HOST, PINCACHE_RECLAIM_THREAD);
}

/* An on_unpin that holds its thread at the struct stop that `shared` points to. */
int stop_in_unpin(struct recorder *recorder, const struct registration *registration);

/* 0, or the errno that says why the kernel monitor cannot work here. */
int monitor_error(void);

/* Skips the test where the kernel monitor cannot work. */
void require_monitor(void);

/* Default settings, which must mean the kernel monitor. */
struct recorder *open_watching(void);

/* Close the cache, check that every region was unpinned, and free the recorder. */
void recorder_close(struct recorder *recorder);

/* These are safe on any thread. */
struct pincache_lease *lease_on(struct recorder *recorder, const void *addr, size_t length, unsigned flags);
const struct registration *registration_of(const struct pincache_lease *lease);

/* Acquire and release. Returns the number of the registration that served. */
uint64_t use(struct recorder *recorder, const void *addr, size_t length, unsigned flags);

/* Use it twice, and check that the second time was a hit. */
uint64_t use_and_hit(struct recorder *recorder, const void *addr, size_t length);

/* Acquire, release, and return the result. */
int try_use(struct recorder *recorder, const void *addr, size_t length, unsigned flags);

bool is_cached(struct recorder *recorder, const void *addr, size_t length, unsigned flags);
uint64_t times_unpinned(const struct recorder *recorder, uint64_t number);
struct pincache_stats stats_of(struct pincache *cache);

#endif
