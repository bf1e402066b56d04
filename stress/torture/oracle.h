/*
 * The oracle stands between the cache and its backend, injects failures, and checks the promises:
 *
 *   P1  a lookup or an asynchronous acquire never calls the backend
 *   P2  a callback runs with no lock held, and may call back in
 *   P3  a lease is never on pages that have been replaced
 *   P4  a leased region stays registered, and each is deregistered exactly once
 *   P5  what is pinned stays within the limits
 */
#ifndef TORTURE_ORACLE_H
#define TORTURE_ORACLE_H

#include "buffers.h"
#include "device.h"

/* An injected failure of unpin returns this. One of pin returns this, -ENOMEM or -EAGAIN. */
#define INJECTED_ERROR (-EXDEV)

/* Open a cache behind the oracle, one at a time. Now and then a pin or unpin calls @reenter. As pincache_open(). */
int oracle_open(const struct backend_kind *kind, const struct pincache_config *config, void (*reenter)(void),
                struct pincache **cache);

/* The real pincache_open(). The linker sends calls of that name to the oracle, so that it can wrap any backend. */
int open_without_oracle(const struct pincache_config *config, struct pincache **cache) __asm__("__real_pincache_open");

/* After chaos_stop(), with no lease left: check that everything can be unpinned, and that the statistics are right. */
void oracle_check_drained(struct pincache *cache);
void oracle_close(struct pincache *cache);

/* Bracket a call of this thread that must not reach the backend. */
void oracle_forbid_backend(bool forbidden);

/* The number of a leased region's pin, from 1 on, which is also its key. */
uint64_t oracle_number(const struct pincache_region *region);

/* Check that the pin with this number has been undone. */
void oracle_check_unpinned(uint64_t number);

/* How many regions are pinned now. */
uint64_t oracle_regions(void);

/* Bracket the time for which a region is leased. */
void oracle_leased(const struct pincache_region *region);
void oracle_releasing(const struct pincache_region *region);

/* The caller holds the buffers under this range, and has just leased @region for it. */
void oracle_check_fresh(const struct pincache_region *region, const char *addr, size_t length);

/* How many pins there have been. */
uint64_t oracle_pins(void);

/* Check that the leased @region was pinned after oracle_pins() returned @pins. */
void oracle_check_newer(const struct pincache_region *region, uint64_t pins);

/* Now and then, check that the device reads @expected at @addr through a leased region. */
void oracle_check_word(const struct pincache_region *region, const void *addr, uint64_t expected);

#endif
