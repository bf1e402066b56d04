/* From what the caller and the environment ask for to what is in force. */
#ifndef CONFIG_SETTINGS_H
#define CONFIG_SETTINGS_H

#include <pincache/pincache.h>
#include <stdbool.h>

#include "base/log.h"

struct settings {
    size_t max_bytes, max_regions;
    enum pincache_monitor monitor; /* never AUTO */
    enum pincache_reclaim reclaim;
    enum log_level log;
    bool stats_at_close;
};

/* Check @config and copy its backend. Starts the kernel monitor if that is the choice. 0 or a negative errno. */
int settings_resolve(const struct pincache_config *config, struct settings *settings, struct pincache_backend *backend);

#endif
