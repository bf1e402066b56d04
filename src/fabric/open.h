/* pincache_fabric_open() for the hook provider, which is linked with this backend's object. */
#ifndef FABRIC_OPEN_H
#define FABRIC_OPEN_H

#include <pincache/fabric.h>

/* As pincache_fabric_open(), but pincache_acquire_keyed() returns the value that @key gave for the region. */
int fabric_open(struct fid_domain *domain, const struct pincache_config *config,
                uint64_t (*key)(void *context, const struct pincache_region *region), struct pincache **cache);

#endif
