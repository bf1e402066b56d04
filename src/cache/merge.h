/*
 * Merging: a miss widens over the live plain regions that it overlaps or touches, so that windows which move over one
 * array stop missing.
 *
 * The added pages are not the caller's, so they may be going away at this moment. What vouches for them is the donor,
 * the region that they come from. The wide record is published first, and each donor is then marked absorbed if it is
 * still live. An invalidation that came before the mark has killed the donor, and the merge is off. One that comes
 * after it sees the mark, and looks again for the wide record (see invalidate.c).
 */
#ifndef CACHE_MERGE_H
#define CACHE_MERGE_H

#include "cache/record.h"

/* The regions around a request that reach furthest below and above it. Starts as zeros. */
struct donors {
    struct record *below, *above;
};

/*
 * Each miss that pins earns twice its @bytes in credit, and widening spends what it adds, so all pins stay within three
 * times the bytes missed. Merging at every miss would make a sliding window quadratic, and so would a long job's
 * savings, which are therefore kept to twice what is pinned.
 */
void merge_earn(struct pincache *cache, uint64_t bytes);

/* Take @other, which overlaps or touches @range, as a donor if it suits a request with @access. */
void merge_consider(struct donors *donors, struct interval range, unsigned access, struct record *other);

/* Widen @range over @donors if credit and room allow, charging the added bytes. Returns whether it did. */
bool merge_widen(struct pincache *cache, const struct donors *donors, struct interval *range);

/* After publishing, and in the read section that found them. False if the wide record must be abandoned. */
bool merge_absorb(const struct donors *donors);

/* Kill the regions that the live @record makes redundant, or @record if one of them does. */
void merge_retire(struct pincache *cache, struct record *record);

#endif
