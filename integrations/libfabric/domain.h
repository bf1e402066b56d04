/* A domain whose registration calls are served from caches. */
#ifndef LIBFABRIC_DOMAIN_H
#define LIBFABRIC_DOMAIN_H

#include <stdbool.h>

#include <rdma/fi_domain.h>

#include <pincache/pincache.h>

/* Serve @domain, which was just opened with @info, until it is closed. False if it is left as it was. */
bool domain_hook(struct fid_domain *domain, const struct fi_info *info, uint32_t api_version);

#endif
