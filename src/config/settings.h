/* The settings in force for a cache, worked out from its config, the environment and the backend's defaults. */
#ifndef CONFIG_SETTINGS_H
#define CONFIG_SETTINGS_H

#include <pincache/pincache.h>

#include "config/environment.h"

/* A limit here is never 0. "Unlimited" is the greatest value of its type. */
struct settings {
    size_t max_bytes, max_device_bytes, max_regions;
    unsigned max_idle_ms;
    unsigned access;
    enum pincache_monitor monitor; /* the one asked for, until the open replaces it with the one in use */
    bool monitor_from_environment;
    enum pincache_reclaim reclaim;
    struct pincache_backend backend; /* a copy, whose name points to `backend_name` and whose device is NULL */
    struct environment environment;
    char name[96], backend_name[64];
};

/* Check @config and fill in @settings, which must not be moved afterwards. Returns 0 or a negative errno. */
int settings_resolve(struct settings *settings, const struct pincache_config *config);

#endif
