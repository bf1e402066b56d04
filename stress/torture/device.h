/* The backends under the oracle: a mock that pins nothing, io_uring and verbs. One is in use at a time. */
#ifndef TORTURE_DEVICE_H
#define TORTURE_DEVICE_H

#include <pincache/pincache.h>

struct backend_kind {
    const char *name; /* as in TEST_REQUIRE */
    /* 0, or the errno that says why this machine lacks it. */
    int (*start)(void);
    int (*open)(const struct pincache_config *config, struct pincache **cache);
    /* The word at @addr as the device sees it through @region. NULL for the mock. */
    uint64_t (*read)(const struct pincache_region *region, const void *addr);
    void (*stop)(void);
};

extern const struct backend_kind mock_kind, uring_kind, verbs_kind;

#endif
