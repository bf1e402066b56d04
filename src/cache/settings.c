#include "cache/settings.h"

#include "cache/cache.h"
#include "common/sized.h"

enum { DEFAULT_MAX_REGIONS = 65536 };

FORK_WIPED(_Atomic bool, warned);

static int resolve_monitor(enum pincache_monitor *monitor)
{
    struct monitor_failure failure;

    if (*monitor != PINCACHE_MONITOR_AUTO && *monitor != PINCACHE_MONITOR_KERNEL)
        return 0;
    if (monitor_start(invalidate_watched, &failure)) {
        *monitor = PINCACHE_MONITOR_KERNEL;
        return 0;
    }
    if (*monitor == PINCACHE_MONITOR_KERNEL)
        return failure.error;
    if (!atomic_exchange_explicit(warned, true, memory_order_relaxed))
        fprintf(stderr,
                "pincache: cannot watch memory with userfaultfd (%s: %s), so it is registered for each use; allow "
                "userfaultfd, or use PINCACHE_MONITOR_HOST or PINCACHE_STABLE\n",
                failure.step, strerror(-failure.error));
    *monitor = PINCACHE_MONITOR_OFF;
    return 0;
}

int settings_resolve(const struct pincache_config *given, struct pincache_config *config,
                     struct pincache_backend *backend)
{
    int error = sized_read(config, sizeof(*config), given);

    if (!error)
        error = config->backend ? sized_read(backend, sizeof(*backend), config->backend) : -EINVAL;
    if (error)
        return error;
    if (!backend->pin || !backend->unpin || (unsigned)config->monitor > PINCACHE_MONITOR_OFF ||
        (unsigned)config->reclaim > PINCACHE_RECLAIM_MANUAL)
        return -EINVAL;

    config->backend = backend;
    if (!config->max_bytes)
        config->max_bytes = backend->default_max_bytes ? backend->default_max_bytes : SIZE_MAX;
    if (!config->max_regions)
        config->max_regions = DEFAULT_MAX_REGIONS;
    error = fork_support();
    return error ? error : resolve_monitor(&config->monitor);
}
