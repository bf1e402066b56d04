/* A domain of the libfabric that is loaded, for the tests and the benchmark. */
#ifndef TESTS_FABRIC_SITE_H
#define TESTS_FABRIC_SITE_H

#include <rdma/fi_domain.h>

struct site {
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
};

/* Open the first domain that fits @hints, at @node unless that is NULL, with the API of the loaded library. */
int site_open(struct site *site, const struct fi_info *hints, const char *node);

/* Open the fake device's datagram domain, which the verbs provider serves and which opens no socket. */
int site_open_fake(struct site *site);

/* Returns the first error. */
int site_close(struct site *site);

/* Hints for @provider and @type that accept every mode of registration. The caller frees them. */
struct fi_info *site_hints(const char *provider, enum fi_ep_type type);

#endif
