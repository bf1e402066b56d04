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
 * @config may be NULL, and its backend is ignored. A single-issuer ring gets PINCACHE_RECLAIM_MANUAL, and only the
 * issuer may make calls that reach the backend. The kernel allows 16,384 regions of up to 1 GiB, in writable memory
 * that is not a shared file mapping. Needs Linux 5.19.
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
