/* Trial caches. Wherever it can, a check tries the library itself instead of guessing what it would do. */
#include <sys/mman.h>

#include "base/backend.h"
#include "checks.h"

static int pin_nothing(void *context, struct pincache_region *region)
{
    (void)context, (void)region;
    return 0;
}

static int unpin_nothing(void *context, const struct pincache_region *region)
{
    (void)context, (void)region;
    return 0;
}

int trial_open(enum pincache_monitor monitor, struct pincache **cache)
{
    const struct pincache_backend backend = {
        .struct_size = sizeof(backend),
        .pin = pin_nothing,
        .unpin = unpin_nothing,
        .default_max_bytes = backend_max_bytes(),
    };
    const struct pincache_config config = {.struct_size = sizeof(config), .backend = &backend, .monitor = monitor};

    return pincache_open(&config, cache);
}

int trial_stats(enum pincache_monitor monitor, struct pincache_stats *stats)
{
    struct pincache *cache;
    int error = trial_open(monitor, &cache);

    *stats = (struct pincache_stats){.struct_size = sizeof(*stats)};
    if (error)
        return error;
    error = pincache_get_stats(cache, stats);
    pincache_close(cache);
    return error;
}

int trial_pin(struct pincache *cache)
{
    void *const page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct pincache_lease *lease = NULL;
    const int error = page == MAP_FAILED ? -errno : pincache_acquire(cache, page, 1, PINCACHE_LOCAL_WRITE, &lease);

    pincache_release(lease);
    pincache_close(cache);
    if (page != MAP_FAILED)
        munmap(page, 1);
    return error;
}
