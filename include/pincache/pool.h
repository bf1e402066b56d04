/*
 * A pool of registered memory: an allocator over large segments, each pinned once.
 *
 * Any thread may call, and may free another's block. A call holds a lock briefly, and never across a callback, the
 * backend, malloc or mmap. Calls are not safe in a signal handler.
 *
 * Any call may reach the backend, except create, free and a realloc in place. In the child of a fork, calls on an
 * inherited pool return -ECHILD, and destroy does nothing. The conventions of <pincache/pincache.h> hold here too.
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
     * Set both or neither; the default is mmap. They run with no lock held, possibly on several threads at once, and
     * may call the pool and the cache.
     *
     * segment_alloc returns *size bytes or NULL, and may round *size up. The pool uses only the whole pages among those
     * bytes, so it wastes least if they start on a page. segment_free gets that address and the rounded size.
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
 * Unless @region is NULL, *@region is set to their registration, which is valid until the block is freed.
 *
 * If no free block fits, a new segment is pinned. The empty segments are given back if that segment would take the pool
 * past three times its peak need, or if a limit refuses it. At a limit the call also waits up to a second for segments
 * that other threads are adding or giving back.
 *
 * Return: 0; -EINVAL; -ENOMEM over max_bytes, for a size that overflows, or if memory has run out; -EAGAIN if other
 * leases fill the cache's limit; or the backend's error.
 */
int pincache_pool_alloc(struct pincache_pool *pool, size_t size, size_t align, void **addr,
                        const struct pincache_region **region);

/**
 * Resize the block at *@addr, keeping its contents and its alignment. A NULL *@addr allocates.
 *
 * The block shrinks in place, and grows in place if enough is free just above it. Otherwise it is moved with memcpy,
 * which is the only time that the pool touches a segment's memory. On failure the block is as it was.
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
 * Unpin the empty segments and give them back. A segment that a caller still leases is given back now, and unpinned
 * when that lease ends.
 *
 * Waits for other threads' unpins, except inside a callback of a cache.
 *
 * Return: how many segments were given back; -EINVAL; or -EIO if an unpin failed, in which case that segment is kept
 * for the next call to retry.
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
