/*
 * The memory under test: adjoining buffers whose pages are replaced again and again, as by an allocator.
 *
 * A buffer's generation counts those replacements, and is also written in its first word. A thread holds a buffer while
 * it acquires it, which stops it from being replaced, as a correct program would ensure. The buffer's neighbours may be
 * replaced at any moment, and a lease may last longer than the hold.
 */
#ifndef TORTURE_BUFFERS_H
#define TORTURE_BUFFERS_H

#include <pincache/pincache.h>

#include "chaos.h"

enum { BUFFERS = 128, BUFFER_PAGES = 2 };

#define BUFFER_SIZE (BUFFER_PAGES * PAGE)

enum buffer_kind {
    BUFFER_PLAIN,
    BUFFER_STABLE, /* always invalidated by its owner */
    BUFFER_SHARED, /* changes with no event, so only the hooks may cache it */
    BUFFER_DEVICE, /* changes with no event and no invalidation; its generation is its tag */
};

/* Map the buffers. @monitor decides which replacements need a call of pincache_invalidate(). */
void buffers_map(enum pincache_monitor monitor);
void buffers_unmap(void);

char *buffer_address(size_t buffer);

/* The buffer at @addr, or BUFFERS. */
size_t buffer_at(const void *addr);
enum buffer_kind buffer_kind(size_t buffer);

/* Whether requests for @buffer carry PINCACHE_DEVICE. That is so for half of the buffers of kind BUFFER_DEVICE. */
bool buffer_has_device_quota(size_t buffer);
uint64_t buffer_generation(size_t buffer);

/* Never waits: false if the buffer is being replaced. Many threads may hold one. */
bool buffer_hold(size_t buffer);
void buffer_let_go(size_t buffer);

/* Give the buffer new pages, unless it is held. */
void buffer_replace(struct pincache *cache, size_t buffer);

#endif
