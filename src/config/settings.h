/* From what the program, the environment and the backend ask for to what is in force. */
#ifndef CONFIG_SETTINGS_H
#define CONFIG_SETTINGS_H

#include <pincache/pincache.h>

#include "config/environment.h"

/* No limit is 0: one that does not bind has the greatest value of its type. */
struct settings {
    size_t max_bytes, max_device_bytes, max_regions;
    unsigned max_idle_ms;
    unsigned access;
    enum pincache_monitor monitor; /* once the cache is open, the one in use */
    bool monitor_from_environment;
    enum pincache_reclaim reclaim;
    struct pincache_backend backend; /* its name is `backend_name`, and its device is NULL */
    struct environment environment;
    char name[96], backend_name[64];
};

/* Check @config, and fill @settings from it. They point into themselves, so must not move. 0 or a negative errno. */
int settings_resolve(struct settings *settings, const struct pincache_config *config);

#endif
