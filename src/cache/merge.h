/*
 * Merging: a miss widens over the live regions of its own kind that it overlaps or touches, so that windows which move
 * over one array stop missing.
 *
 * The added pages are not the caller's, so they may be going away at this moment. What vouches for them is the merge's
 * source, the region that they come from. The merge publishes the wide record first, and then marks each source
 * absorbed if it is still live. An invalidation that came before the mark has killed the source, and the merge is off.
 * One that comes after it sees the mark, and searches again for the wide record (see invalidate.c).
 */
#ifndef CACHE_MERGE_H
#define CACHE_MERGE_H

#include "cache/record.h"

/* The regions around a request that reach furthest below and above it. Starts as zeros. */
struct merge_sources {
    struct record *below, *above;
};

/* The caller invalidates stable and tagged regions by their own bytes, so those keep their ranges. */
static inline bool merge_suits(enum kind kind)
{
    return kind == KIND_HOST || kind == KIND_KERNEL || kind == KIND_HOOKS;
}

/*
 * Each miss that pins earns twice its @bytes in credit, and widening spends what it adds, so all pins stay within three
 * times the bytes missed. Merging at every miss would make a sliding window quadratic. So would a long job's savings,
 * which are therefore kept to twice what is pinned.
 */
void merge_earn(struct pincache *cache, uint64_t bytes);

/* Take @other, which overlaps or touches @range, as a source if it suits a new region of @kind with @access. */
void merge_consider(struct merge_sources *sources, struct interval range, enum kind kind, unsigned access,
                    struct record *other);

/* Widen @range and its @hull over @sources if credit and the quota allow. Returns the bytes added, which it charges. */
uint64_t merge_widen(struct pincache *cache, const struct merge_sources *sources, struct interval *range,
                     struct interval *hull);

/* Call it after publishing, in the read section that found @sources. False if the wide record must be abandoned. */
bool merge_absorb(const struct merge_sources *sources);

/* Kill the regions that the live @record makes redundant, or @record if one of them does. */
void merge_retire(struct pincache *cache, struct record *record);

#endif
