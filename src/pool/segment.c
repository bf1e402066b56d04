#include "pool/segment.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/compiler.h"
#include "pool/checker.h"

/* The size of a transparent huge page, which is the span of one page table. */
static size_t huge_page(const struct source *source)
{
    return source->page * (source->page / sizeof(uint64_t));
}

static void *map_aligned(const struct source *source, size_t size, size_t align)
{
    const bool huge = size >= huge_page(source);
    const size_t boundary = MAX(align, huge ? huge_page(source) : source->page);
    const size_t slack = boundary - source->page;
    /* Inaccessible at first, so that the slack is never counted as committed memory. */
    char *const wide = mmap(NULL, size + slack, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (wide == MAP_FAILED)
        return NULL;
    const size_t before = align_up((uintptr_t)wide, boundary) - (uintptr_t)wide;
    char *const addr = wide + before;
    if (before)
        munmap(wide, before);
    if (slack > before)
        munmap(addr + size, slack - before);
    if (mprotect(addr, size, PROT_READ | PROT_WRITE)) {
        munmap(addr, size);
        return NULL;
    }
    /* Only advice: a kernel without huge pages refuses it. */
    if (huge)
        madvise(addr, size, MADV_HUGEPAGE);
    return addr;
}

size_t segment_slack(const struct source *source, size_t align)
{
    return source->config.segment_alloc && align > source->page ? align - source->page : 0;
}

struct segment *segment_obtain(const struct source *source, size_t size, size_t align)
{
    const struct pincache_pool_config *const config = &source->config;
    struct segment *const segment = calloc(1, sizeof(*segment));

    if (!segment)
        return NULL;
    size_t given = size;
    segment->addr =
        config->segment_alloc ? config->segment_alloc(config->context, &given) : map_aligned(source, size, align);
    segment->size = given;
    if (!segment->addr) {
        free(segment);
        return NULL;
    }
    const uintptr_t start = (uintptr_t)segment->addr;
    if (given < size || given > BLOCK_MAX || given > UINTPTR_MAX - start) {
        segment_give_back(source, segment);
        return NULL;
    }
    /* Use only whole pages. The rest of a shared page may hold anything, which a pin would open to remote writes. */
    segment->first.addr = align_up(start, source->page);
    segment->first.size = ((start + given) & ~(source->page - 1)) - segment->first.addr;
    return segment;
}

int segment_pin(const struct source *source, struct segment *segment)
{
    const void *const addr = (const void *)segment->first.addr;
    struct pincache_lease *lease;

    /* A region left from an earlier mapping at this address would be a hit, and may be stale. */
    pincache_invalidate(source->cache, addr, segment->first.size);
    const int error =
        pincache_acquire(source->cache, addr, segment->first.size, source->config.access | PINCACHE_STABLE, &lease);
    if (error)
        return error;
    /* This lease will be held for long, so swap its hazard pointer, of which a thread has few, for a counted lease. */
    segment->lease = pincache_retain(lease);
    pincache_release(lease);
    segment->first.checked = checker_covers(segment->first.addr);
    segment->first.region = pincache_lease_region(segment->lease);
    return 0;
}

static void revoke_segment(const struct source *source, struct segment *segment)
{
    const struct pincache_region region = *segment->first.region;
    const int error = pincache_revoke(segment->lease);

    segment->lease = NULL;
    /* -EBUSY means that a caller leases it too, which does not keep the segment from going back. */
    segment->stuck = error && error != -EBUSY;
    /* Callers may have acquired parts of the segment with other rights, which made regions of their own. */
    pincache_invalidate(source->cache, region.addr, region.length);
}

void segments_unpin(const struct source *source, struct segment *list)
{
    bool retry = false;

    for (struct segment *segment = list; segment; segment = segment->next) {
        retry |= segment->stuck;
        if (segment->lease)
            revoke_segment(source, segment);
    }
    /*
     * Evicting no bytes unpins the regions that were just invalidated. To retry a stuck segment, flush instead: it has
     * no lease left to revoke, and only a flush tells whether every unpin has succeeded.
     */
    if (!retry)
        pincache_evict(source->cache, 0);
    else if (pincache_flush(source->cache) == 0)
        for (struct segment *segment = list; segment; segment = segment->next)
            segment->stuck = false;
}

void segment_give_back(const struct source *source, struct segment *segment)
{
    if (source->config.segment_free)
        source->config.segment_free(source->config.context, segment->addr, segment->size);
    else
        munmap(segment->addr, segment->size);
    free(segment);
}
