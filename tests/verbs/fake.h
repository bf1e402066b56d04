/* A verbs cache on the fake device. The device never touches memory, so any address will do. */
#ifndef TESTS_VERBS_FAKE_H
#define TESTS_VERBS_FAKE_H

#include <infiniband/verbs.h>
#include <pincache/verbs.h>

#include "fake_verbs/fake_verbs.h"
#include "support/recorder.h"

static struct ibv_pd *fake_pd;

/* Open a cache with @config, the HOST monitor, and no limit on bytes unless @config has one. */
static inline struct pincache *open_fake(unsigned extra_access, struct pincache_config config)
{
    struct pincache *cache;

    config.struct_size = sizeof(config);
    config.monitor = PINCACHE_MONITOR_HOST;
    config.max_bytes = config.max_bytes ? config.max_bytes : SIZE_MAX;
    fake_pd = fake_verbs_pd();
    CHECK(pincache_verbs_open(fake_pd, extra_access, &config, &cache) == 0);
    return cache;
}

/* ibv_dealloc_pd() fails if the cache has left a memory region behind. */
static inline void close_fake(struct pincache *cache)
{
    fake_verbs_set(NULL);
    CHECK(pincache_close(cache) == 0 && ibv_dealloc_pd(fake_pd) == 0);
}

/* What the device knows of the region that has both of these keys. */
static inline struct fake_verbs_region registered(struct pincache_verbs_keys keys)
{
    struct fake_verbs_region region;

    CHECK(fake_verbs_find(keys.lkey, &region) && region.lkey == keys.lkey && region.rkey == keys.rkey);
    return region;
}

static inline void use_once(struct pincache *cache, const void *addr, size_t length)
{
    struct pincache_lease *lease;

    CHECK(pincache_acquire(cache, addr, length, PINCACHE_LOCAL_WRITE, &lease) == 0);
    pincache_release(lease);
}

#endif
