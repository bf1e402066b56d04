#include "config/settings.h"

#include "base/sized.h"
#include "cache/cache.h"
#include "cache/invalidate.h"
#include "config/environment.h"

enum { DEFAULT_MAX_REGIONS = 65536 };

#define BACKEND_FLAGS ((uint64_t)(PINCACHE_BACKEND_MEMLOCK | PINCACHE_BACKEND_OWN_THREADS | PINCACHE_BACKEND_LINGERS))

FORK_WIPED(_Atomic bool, warned);

static int start_monitor(struct settings *settings, bool chosen_by_environment)
{
    const bool warn = settings->log >= LOG_LEVEL_WARN;
    struct monitor_failure failure;

    if (monitor_attach(invalidate_watched, &failure)) {
        settings->monitor = PINCACHE_MONITOR_KERNEL;
        return 0;
    }
    if (settings->monitor == PINCACHE_MONITOR_KERNEL) {
        /* A program that asks for it expects the error. One that left the choice to us does not. */
        if (settings->log >= (chosen_by_environment ? LOG_LEVEL_WARN : LOG_LEVEL_DEBUG))
            log_line("cannot watch memory with userfaultfd (%s: %s); allow it, or leave %s at auto", failure.step,
                     strerror(-failure.error), chosen_by_environment ? "PINCACHE_MONITOR" : "the monitor");
        return failure.error;
    }
    if (warn && !atomic_exchange_explicit(warned, true, memory_order_relaxed))
        log_line("cannot watch memory with userfaultfd (%s: %s), so it is registered for each use; allow "
                 "userfaultfd, or use PINCACHE_MONITOR_HOST or PINCACHE_STABLE",
                 failure.step, strerror(-failure.error));
    settings->monitor = PINCACHE_MONITOR_OFF;
    return 0;
}

static int read_config(const struct pincache_config *given, struct pincache_config *config,
                       struct pincache_backend *backend)
{
    int error = sized_read(config, sizeof(*config), given);

    if (!error)
        error = config->backend ? sized_read(backend, sizeof(*backend), config->backend) : -EINVAL;
    if (!error &&
        (!backend->pin || !backend->unpin || backend->flags & ~BACKEND_FLAGS ||
         (unsigned)config->monitor > PINCACHE_MONITOR_OFF || (unsigned)config->reclaim > PINCACHE_RECLAIM_MANUAL))
        error = -EINVAL;
    return error;
}

static size_t first_set(size_t one, size_t other)
{
    return one ? one : other;
}

int settings_resolve(const struct pincache_config *config, struct settings *settings, struct pincache_backend *backend)
{
    struct environment environment;
    struct pincache_config asked;
    int error = read_config(config, &asked, backend);

    if (!error)
        error = environment_read(&environment);
    if (!error)
        error = fork_support();
    if (error)
        return error;

    const bool overruled = asked.monitor == PINCACHE_MONITOR_AUTO || environment.monitor == PINCACHE_MONITOR_OFF;
    const size_t default_max_bytes = first_set(backend->default_max_bytes, SIZE_MAX);
    *settings = (struct settings){
        .max_bytes = first_set(asked.max_bytes, first_set(environment.max_bytes, default_max_bytes)),
        .max_regions = first_set(asked.max_regions, first_set(environment.max_regions, DEFAULT_MAX_REGIONS)),
        .monitor = overruled ? environment.monitor : asked.monitor,
        .reclaim = asked.reclaim,
        .log = environment.log,
        .stats_at_close = environment.stats,
    };
    if (settings->monitor == PINCACHE_MONITOR_AUTO || settings->monitor == PINCACHE_MONITOR_KERNEL)
        return start_monitor(settings, overruled);
    return 0;
}
