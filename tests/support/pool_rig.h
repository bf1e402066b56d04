/*
 * A pool on a recorder, with a source of segments that checks how they come back.
 *
 * The source hands out the lowest gap of one arena, so segments touch and addresses are reused. Unless a test asks
 * otherwise, the arena is inaccessible, which proves that the pool never touches its memory.
 */
#ifndef TESTS_POOL_RIG_H
#define TESTS_POOL_RIG_H

#include <pincache/pool.h>

#include "recorder.h"

#define SEGMENT (16 * PAGE)

enum { RIG_SEGMENTS = 1024 };

struct rig_segment {
    char *addr;
    size_t size;
    unsigned pins; /* regions that begin in it now */
};

struct rig {
    struct recorder *recorder;
    struct pincache_pool *pool;
    counter allocs, frees, freed_pinned, bytes;

    /* Optional; set them before other threads use the pool. */
    size_t offset; /* of each segment from a page boundary */
    size_t extra;  /* added to each size */
    bool source_empty;
    counter pin_error, unpin_error;       /* positive errnos */
    void (*on_callback)(struct rig *rig); /* runs first in segment_alloc, pin, unpin and segment_free */
    void *shared;

    char *arena;
    pthread_mutex_t lock;
    struct rig_segment segments[RIG_SEGMENTS]; /* by address */
    size_t count;
};

struct rig_options {
    size_t segment_size, max_bytes; /* the pool's */
    size_t cache_bytes;
    enum pincache_reclaim reclaim;
    bool accessible;
    /* Accessible, but mapped without PROT_READ, so that the pool adds no redzones under ASan. */
    bool unchecked;
};

struct rig *rig_open(struct rig_options options);

/* Destroy the pool, check that every segment came back, and that exactly @freed_pinned came back pinned. */
void rig_close(struct rig *rig, uint64_t freed_pinned);

/* The rest is safe on any thread. */

/* Check that @region is pinned and covers the block, and that the cache serves the block from it. */
void check_block(struct recorder *recorder, const void *addr, size_t size, const struct pincache_region *region);

/* An allocation that must succeed, checked. */
char *rig_alloc(struct rig *rig, size_t size, size_t align);
void rig_free(struct rig *rig, void *addr);

/* The error of an allocation, which must have left its outputs alone. */
int rig_refusal(struct rig *rig, size_t size, size_t align);

#endif
