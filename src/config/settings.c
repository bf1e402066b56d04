#include "config/settings.h"

#include <limits.h>

#include "base/backend.h"
#include "base/compiler.h"
#include "base/fork.h"

enum { DEFAULT_MAX_REGIONS = 65536 };

#define KNOWN_BACKEND_FLAGS \
    ((uint64_t)(PINCACHE_BACKEND_MEMLOCK | PINCACHE_BACKEND_OWN_THREADS | PINCACHE_BACKEND_LINGERS))

static int read_config(const struct pincache_config *given, struct pincache_config *config,
                       struct pincache_backend *backend)
{
    int error = sized_read(config, sizeof(*config), given);

    if (!error)
        error = config->backend ? sized_read(backend, sizeof(*backend), config->backend) : -EINVAL;
    if (!error &&
        (!backend->pin || !backend->unpin || backend->flags & ~KNOWN_BACKEND_FLAGS || config->access & ~RIGHTS ||
         (unsigned)config->monitor > PINCACHE_MONITOR_WIDE || (unsigned)config->reclaim > PINCACHE_RECLAIM_MANUAL))
        error = -EINVAL;
    return error;
}

static bool is_set(const char *text)
{
    return text && *text;
}

static void copy_names(struct settings *settings, const char *name)
{
    struct pincache_backend *const backend = &settings->backend;
    const char *const device = is_set(backend->device) ? backend->device : "";

    snprintf(settings->backend_name, sizeof(settings->backend_name), "%s", backend->name ? backend->name : "unnamed");
    if (is_set(name))
        snprintf(settings->name, sizeof(settings->name), "%s", name);
    else
        snprintf(settings->name, sizeof(settings->name), "%s%s%.31s", settings->backend_name, *device ? ":" : "",
                 device);
    backend->name = settings->backend_name;
    backend->device = NULL;
}

static void log_complaint(const char *message)
{
    log_line(NULL, "%s", message);
}

int settings_resolve(struct settings *settings, const struct pincache_config *config)
{
    const struct environment *const environment = &settings->environment;
    struct pincache_backend *const backend = &settings->backend;
    struct pincache_config asked;
    int error = read_config(config, &asked, backend);

    if (!error)
        error = environment_parse(&settings->environment, log_complaint);
    if (!error)
        error = fork_support();
    if (error)
        return error;

    /* Zero means unset. The program's choice wins over the environment's, and that over the backend's default. */
    backend->max_region_bytes = backend->max_region_bytes ?: SIZE_MAX;
    backend->max_regions = backend->max_regions ?: SIZE_MAX;
    const size_t max_regions = asked.max_regions ?: environment->max_regions ?: DEFAULT_MAX_REGIONS;
    const size_t max_idle_ms = asked.max_idle_ms ?: environment->max_idle_ms ?: backend->default_max_idle_ms;

    settings->max_bytes = asked.max_bytes ?: environment->max_bytes ?: backend->default_max_bytes ?: SIZE_MAX;
    settings->max_device_bytes = asked.max_device_bytes ?: environment->max_device_bytes ?: SIZE_MAX;
    settings->max_regions = MIN(max_regions, backend->max_regions);
    settings->max_idle_ms = max_idle_ms ? (unsigned)MIN(max_idle_ms, UINT_MAX) : UINT_MAX;
    settings->access = asked.access;
    settings->monitor_from_environment =
        asked.monitor == PINCACHE_MONITOR_AUTO || environment->monitor == PINCACHE_MONITOR_OFF;
    settings->monitor = settings->monitor_from_environment ? environment->monitor : asked.monitor;
    settings->reclaim = asked.reclaim;
    copy_names(settings, asked.name);
    return 0;
}
