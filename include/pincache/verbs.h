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

/** A lease, and the keys of its memory region. They are valid until pincache_release() ends the lease. */
struct pincache_verbs_keys {
    struct pincache_lease *lease;
    uint32_t lkey, rkey;
};

/** One whole allocation of a device, such as a GPU, that can be exported as a dmabuf. */
struct pincache_dmabuf {
    size_t struct_size;
    uint64_t tag; /* not 0, and different for each allocation that is ever at this address */
    void *base;   /* its address, as work requests will give it */
    size_t length;
    /*
     * Returns a dmabuf's descriptor, which the cache closes, or a negative errno. It sets *offset, which starts as 0,
     * to the offset of base in that dmabuf; *offset and base must be equal modulo the page size. It runs on the
     * acquiring thread, on a miss only, once for each attempt to register. It is called from the backend's pin, and so
     * must keep the rules for pin.
     */
    int (*export_fd)(void *context, uint64_t *offset);
    void *context;
};

/**
 * Open a cache that registers memory in @pd, which must outlive it.
 *
 * @extra_access is added to every registration: IBV_ACCESS_MW_BIND, ON_DEMAND, HUGETLB, RELAXED_ORDERING or another
 * optional flag. Access rights are -EINVAL here, as each request names its own. So is IBV_ACCESS_ZERO_BASED, as
 * requests cannot share a zero-based key.
 *
 * @config may be NULL, and its backend is ignored. Tagged memory goes to ibv_reg_mr() like any other.
 *
 * The cache stays within the device's max_mr and max_mr_size. In a process that has called ibv_fork_init(), fork()
 * first unpins the idle regions, so that the child gets their pages.
 *
 * Return: as pincache_open().
 */
int pincache_verbs_open(struct ibv_pd *pd, unsigned extra_access, const struct pincache_config *config,
                        struct pincache **cache);

/**
 * As pincache_acquire() on a cache of pincache_verbs_open(), and gives the keys too. This is the fastest way to them: a
 * hit does not read the struct ibv_mr.
 */
PINCACHE_ADDRESS_ONLY(2)
int pincache_verbs_acquire(struct pincache *cache, const void *addr, size_t length, unsigned flags,
                           struct pincache_verbs_keys *keys);

/**
 * Lease the whole of @allocation from a cache of pincache_verbs_open(). A miss registers it with ibv_reg_dmabuf_mr().
 *
 * This is pincache_acquire_tagged() with PINCACHE_DEVICE added to @flags. The keys serve every address of the
 * allocation. Of the cache's extra_access, only IBV_ACCESS_RELAXED_ORDERING applies.
 *
 * Return: as pincache_acquire(); the error of export_fd; -E2BIG; or -EOPNOTSUPP if libibverbs or the device's driver
 * has no dmabuf support.
 */
int pincache_verbs_acquire_dmabuf(struct pincache *cache, const struct pincache_dmabuf *allocation, unsigned flags,
                                  struct pincache_verbs_keys *keys);

/** The memory region behind a region of such a cache, valid while it is leased; NULL for NULL. */
struct ibv_mr *pincache_verbs_mr(const struct pincache_region *region);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
