/*
 * What worker.c needs from a peer. Each peer is a binary of its own, as their memory hooks disturb each other.
 *
 * A peer's file defines peer_get() and peer_put() and then includes loops.h, so that the timed loops call its library
 * directly. No backend touches the memory, so most workloads use mere numbers as addresses.
 */
#ifndef BENCH_PEER_H
#define BENCH_PEER_H

#include <stdint.h>

#include "measure.h"
#include "workloads.h"

/* Limits that are in force, but never reached. */
#define AMPLE_BYTES ((size_t)1 << 50)
#define AMPLE_REGIONS 4000000

/* Every backend stores this key in each region, and every timed loop checks the sum of those that it read. */
#define KEY 7

/* Set up an empty cache or tree. False if the peer does not run this workload. */
bool peer_open(const char *variant, const struct workload *workload);
void peer_invalidate(uintptr_t addr, size_t length);

/* From loops.h. Acquire each address in turn, read its key, and release it. */
void peer_touch(const uintptr_t *addrs, size_t count, size_t length);

/* Acquire each address, read its key, and store the lease in @leases. */
void peer_acquire(const uintptr_t *addrs, size_t count, size_t length, void **leases);

/* As peer_acquire(), but release each lease in @leases just before replacing it. */
void peer_replace(const uintptr_t *addrs, size_t count, size_t length, void **leases);

void peer_release(void *const *leases, size_t count);

/* As peer_touch(). Only a peer that has a longer way to the key defines it. */
__attribute__((weak)) void peer_touch_by_handle(const uintptr_t *addrs, size_t count, size_t length);

/* Only a peer that has a tree defines these. */
__attribute__((weak)) void peer_tree_insert(uintptr_t addr, size_t length);
__attribute__((weak)) void peer_tree_delete(uintptr_t addr, size_t length);
__attribute__((weak)) void peer_tree_find(const uintptr_t *addrs, size_t count, size_t length);

/* From worker.c: every peer's backend calls this to register. */
void backend_pin(void);

/* Also from worker.c: a backend adds the length of each region that it registers. */
extern _Thread_local uint64_t bytes_pinned;

#endif
