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
    counter bytes, regions;        /* held now: from the start of a pin to the end of its unpin */
    size_t max_bytes, max_regions; /* checked at each pin, unless 0 */
    counter times_unpinned[REMEMBERED_PINS];
    /* Optional; set them before other threads use the cache. A result other than 0 makes the call fail. */
    int (*on_pin)(struct recorder *recorder, struct registration *registration);
    int (*on_unpin)(struct recorder *recorder, const struct registration *registration);
    void *shared;
};

/* A recorder with no cache yet, and a config with which to open one. If none is opened, free() the recorder. */
struct recorder *recorder_new(void);
struct pincache_config recorder_config(const struct recorder *recorder, enum pincache_monitor monitor);

struct recorder *recorder_open(enum pincache_monitor monitor, enum pincache_reclaim reclaim);

/* Under the HOST monitor. A limit of 0 is left at its default. */
struct recorder *open_limited(size_t max_bytes, size_t max_regions, enum pincache_reclaim reclaim);

static inline struct recorder *open_manual(void)
{
    return recorder_open(PINCACHE_MONITOR_HOST, PINCACHE_RECLAIM_MANUAL);
}

static inline struct recorder *open_threaded(void)
{
    return recorder_open(PINCACHE_MONITOR_HOST, PINCACHE_RECLAIM_THREAD);
}

/* An on_pin and an on_unpin that hold their thread at the struct stop that `shared` points to. */
int stop_in_pin(struct recorder *recorder, struct registration *registration);
int stop_in_unpin(struct recorder *recorder, const struct registration *registration);

/* 0, or the errno that says why the kernel monitor cannot work here. */
int monitor_error(void);

/* Skips the test where the kernel monitor cannot work. */
void require_monitor(void);

/* Open with default settings, and check that they give the kernel monitor. Skips the test where that cannot work. */
struct recorder *open_watching(void);

/* Close the cache, check that every region was unpinned, and free the recorder. */
void recorder_close(struct recorder *recorder);

/* Bodies for spawn(). */
void *close_recorder(void *recorder);
void *use_page_zero(void *recorder);
void *release_soon(void *lease);

/* Whether pincache_fd() turns readable within @milliseconds, or ever if that is -1. */
bool fd_turns_readable(struct recorder *recorder, int milliseconds);

/* The functions below are safe on any thread. */
struct pincache_lease *lease_on(struct recorder *recorder, const void *addr, size_t length, unsigned flags);
const struct registration *registration_of(const struct pincache_lease *lease);

/* Acquire and release. Returns the number of the registration that served. */
uint64_t use(struct recorder *recorder, const void *addr, size_t length, unsigned flags);

/* Use the range twice, and check that the second time was a hit. */
uint64_t use_and_hit(struct recorder *recorder, const void *addr, size_t length);

/* Acquire, release, and return the result. */
int try_use(struct recorder *recorder, const void *addr, size_t length, unsigned flags);

bool is_cached(struct recorder *recorder, const void *addr, size_t length, unsigned flags);
uint64_t times_unpinned(const struct recorder *recorder, uint64_t number);
struct pincache_stats stats_of(struct pincache *cache);

#endif
