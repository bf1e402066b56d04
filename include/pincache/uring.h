/* A cache of io_uring fixed buffers. Link with -lpincache-uring -lpincache. */
#ifndef PINCACHE_URING_H
#define PINCACHE_URING_H

#include <pincache/pincache.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct io_uring;

/**
 * Open a cache that takes the whole buffer table of @ring until it closes. The ring must outlive it.
 *
 * @config may be NULL, and its backend is ignored. Needs Linux 5.19. The kernel allows 16,384 regions of writable
 * memory, each of up to 1 GiB (more on recent kernels). Where RLIMIT_MEMLOCK limits what the process can pin,
 * max_idle_ms is 2000 by default, as all of a user's processes share that limit. The key of pincache_acquire_keyed() is
 * the region's buf_index.
 *
 * The cache keeps a copy of the ring's descriptor, so that any thread can reach the ring. Two kinds of ring can be
 * reached by one thread only: a single-issuer ring, and one that has no descriptor, only a registered index. A cache on
 * such a ring gets PINCACHE_RECLAIM_MANUAL, and only the ring's thread may open or close it, or make calls that reach
 * the backend.
 *
 * Return: as pincache_open(), or -EBUSY if the ring already has buffers.
 */
int pincache_uring_open(struct io_uring *ring, const struct pincache_config *config, struct pincache **cache);

/**
 * The buf_index of a region of such a cache. Keep the lease until the request has completed.
 *
 * Return: the index, or -EINVAL for NULL.
 */
int pincache_uring_index(const struct pincache_region *region);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
