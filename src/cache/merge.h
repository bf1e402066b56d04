/*
 * Merging: a miss widens its region over the live regions of its own kind that it overlaps or touches, so that windows
 * which move over one array stop missing.
 *
 * The added pages are not the caller's, so another thread may be unmapping them. They are valid only while the merge's
 * source, the region that they come from, is live. So the miss publishes the wide record first, and then marks each
 * source ABSORBED and checks that it is still live. If an invalidation killed the source before the mark, the miss sees
 * that and abandons the wide record. If it kills the source after the mark, it sees the mark and walks the tree again,
 * which finds the wide record (see invalidate.c).
 */
#ifndef CACHE_MERGE_H
#define CACHE_MERGE_H

#include "cache/record.h"

/* The neighbours that reach furthest below and above a request, or NULL. Starts as zeros. */
struct merge_sources {
    struct record *below, *above;
};

/* Stable and tagged regions do not merge, as their owners invalidate them by the exact bytes that they asked for. */
static inline bool merge_suits(enum kind kind)
{
    return kind == KIND_HOST || kind == KIND_KERNEL || kind == KIND_HOOKS;
}

/*
 * Merging at every miss would make a sliding window quadratic. So each miss that pins earns twice its @bytes in credit,
 * and widening spends the bytes that it adds. All pins together then stay within three times the bytes missed. The
 * credit is capped at twice what is pinned, or a long job could save up enough for a quadratic phase.
 */
void merge_earn(struct pincache *cache, uint64_t bytes);

/* Take @other, which overlaps or touches @range, as a source if it suits a new region of @kind with @access. */
void merge_consider(struct merge_sources *sources, struct interval range, enum kind kind, unsigned access,
                    struct record *other);

/* Widen @range and its @hull over @sources if credit and the quota allow. Returns the bytes added, which it charges. */
uint64_t merge_widen(struct pincache *cache, const struct merge_sources *sources, struct interval *range,
                     struct interval *hull);

/* Mark the sources, after publishing and in the read section that found them. False if one of them has died. */
bool merge_absorb(const struct merge_sources *sources);

/* Kill the regions that the live @record makes redundant, or @record itself if another region makes it so. */
void merge_retire(struct pincache *cache, struct record *record);

#endif
