/* A cache of libfabric memory regions. Link with -lpincache-fabric -lpincache. */
#ifndef PINCACHE_FABRIC_H
#define PINCACHE_FABRIC_H

#include <pincache/pincache.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct fid_domain;
struct fid_mr;

/**
 * Open a cache that registers memory in @domain, which must outlive it.
 *
 * Every region has FI_SEND and FI_WRITE. PINCACHE_LOCAL_WRITE adds FI_RECV and FI_READ, PINCACHE_REMOTE_READ adds
 * FI_REMOTE_READ, and PINCACHE_REMOTE_WRITE or PINCACHE_REMOTE_ATOMIC adds FI_REMOTE_WRITE. The key of
 * pincache_acquire_keyed() is fi_mr_key(). Without FI_MR_PROV_KEY the cache picks keys from 0x40000000 to 0x7fffffff,
 * and without FI_MR_VIRT_ADDR a peer's offsets count from region->addr. Regions are neither bound nor enabled, so a
 * domain with FI_MR_ENDPOINT, FI_MR_RMA_EVENT or FI_REG_MR cannot use them.
 *
 * The arg of pincache_acquire_tagged() is NULL, or a struct fi_mr_attr whose iface and device say where the memory is.
 *
 * @config may be NULL, and its backend is ignored. If only the program's own threads may call the domain, choose
 * PINCACHE_RECLAIM_MANUAL.
 *
 * Return: as pincache_open(). An acquire passes the provider's error on, which fi_strerror() explains.
 */
int pincache_fabric_open(struct fid_domain *domain, const struct pincache_config *config, struct pincache **cache);

/** The libfabric registration of a region of such a cache; NULL for NULL. Valid while leased. Do not close it. */
struct fid_mr *pincache_fabric_mr(const struct pincache_region *region);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
