/*
 * A pool of registered memory: an allocator over large segments, each pinned once.
 *
 * Any thread may call, and may free another's block. A call holds a lock briefly, and never across a callback,
 * the backend, malloc or mmap. Calls are not safe in a signal handler.
 *
 * Only create, free and a realloc in place are sure not to reach the backend. In the child of a fork, an inherited pool
 * answers -ECHILD and ignores destroy. The conventions of <pincache/pincache.h> hold here too.
 */
#ifndef PINCACHE_POOL_H
#define PINCACHE_POOL_H

#include <pincache/pincache.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct pincache_pool;

/** What a pool is made with. */
struct pincache_pool_config {
    size_t struct_size;
    unsigned access;     /* the rights of every segment; default: PINCACHE_LOCAL_WRITE */
    size_t segment_size; /* rounded up to whole pages; default: grows with the pool, within the cache's limit */
    size_t max_bytes;    /* of all segments together; default, and at most: the cache's limit */
    void *context;
    /*
     * Both or neither; the default is mmap. They run with no lock held, on several threads at once, and may call the
     * pool and the cache.
     *
     * segment_alloc returns *size bytes or NULL, and may round *size up. The pool uses the whole pages among them, so
     * it wastes least if they start on a page. segment_free gets that address and the rounded size.
     */
    void *(*segment_alloc)(void *context, size_t *size);
    void (*segment_free)(void *context, void *addr, size_t size);
};

/**
 * Make an empty pool on @cache, which must outlive it. @config may be NULL.
 *
 * Return: 0, -EINVAL, -E2BIG or -ENOMEM.
 */
int pincache_pool_create(struct pincache *cache, const struct pincache_pool_config *config,
                         struct pincache_pool **pool);

/**
 * Allocate @size registered bytes, aligned to @align: a power of two, or 0 for 16. They are not cleared.
 *
 * *@region, unless @region is NULL, is their registration, valid until the block is freed. If no free block fits, a new
 * segment is pinned. Empty segments are given back first if the pool would pass three times the most that it has
 * needed, or a limit. At a limit the call waits up to a second for segments that other threads are adding or removing.
 *
 * Return: 0; -EINVAL; -ENOMEM over max_bytes, for a size that overflows, or if memory has run out; -EAGAIN if other
 * leases fill the cache's limit; or the backend's error.
 */
int pincache_pool_alloc(struct pincache_pool *pool, size_t size, size_t align, void **addr,
                        const struct pincache_region **region);

/**
 * Resize the block at *@addr, keeping its contents and its alignment. A NULL *@addr allocates.
 *
 * It shrinks in place, and grows in place if enough is free behind it. Otherwise it moves, with memcpy: the only time
 * that the pool touches a segment. On failure the block is as it was.
 *
 * Return: as pincache_pool_alloc(); -EINVAL too if *@addr is not a live block of this pool.
 */
int pincache_pool_realloc(struct pincache_pool *pool, void **addr, size_t size, const struct pincache_region **region);

/**
 * Free a block. NULL is fine. Its segment stays pinned, for reuse.
 *
 * Return: 0, or -EINVAL if @addr is not the start of a live block of this pool.
 */
int pincache_pool_free(struct pincache_pool *pool, void *addr);

/**
 * Unpin the empty segments and give them back. One that a caller still leases goes back now, and is unpinned later.
 *
 * Waits for other threads' unpins, except inside a callback of a cache.
 *
 * Return: how many segments; -EINVAL; or -EIO if an unpin failed, and that segment is kept for the next call to retry.
 */
int pincache_pool_compact(struct pincache_pool *pool);

/**
 * Unpin every segment and give it back, even if it has live blocks or its unpin fails. NULL is fine.
 *
 * No other call on this pool may run beside it, except from the callbacks that it causes.
 */
void pincache_pool_destroy(struct pincache_pool *pool);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
