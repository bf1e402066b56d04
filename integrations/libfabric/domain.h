/* A domain whose registration calls are served from caches. */
#ifndef LIBFABRIC_DOMAIN_H
#define LIBFABRIC_DOMAIN_H

#include <stdbool.h>

#include <rdma/fi_domain.h>

/* Cache the registrations of @domain, just opened with @info, until it is closed. On failure, changes nothing. */
bool domain_hook(struct fid_domain *domain, const struct fi_info *info, uint32_t api_version);

#endif
