/* A cache of libibverbs memory regions. Link with -lpincache-verbs -lpincache. */
#ifndef PINCACHE_VERBS_H
#define PINCACHE_VERBS_H

#include <pincache/pincache.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct ibv_mr;
struct ibv_pd;

/**
 * Open a cache that registers memory in @pd, which must outlive it.
 *
 * @extra_access is added to every registration: IBV_ACCESS_MW_BIND, ON_DEMAND, HUGETLB, RELAXED_ORDERING or another
 * optional flag. Rights belong to each request, and a zero-based key cannot be shared, so those are -EINVAL.
 * @config may be NULL, and its backend is ignored. Tagged memory goes to ibv_reg_mr() like any other.
 *
 * Return: as pincache_open().
 */
int pincache_verbs_open(struct ibv_pd *pd, unsigned extra_access, const struct pincache_config *config,
                        struct pincache **cache);

/** The memory region behind a region of such a cache, valid while it is leased; NULL for NULL. */
struct ibv_mr *pincache_verbs_mr(const struct pincache_region *region);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
