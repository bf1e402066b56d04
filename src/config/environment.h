/* The PINCACHE_* variables. */
#ifndef CONFIG_ENVIRONMENT_H
#define CONFIG_ENVIRONMENT_H

#include <pincache/pincache.h>
#include <stdbool.h>

#include "base/log.h"

struct environment {
    size_t max_bytes, max_regions; /* 0 if unset */
    enum pincache_monitor monitor;
    enum log_level log;
    bool stats;
};

/* Returns 0, or -EINVAL after naming each bad value on stderr. A set-user-ID program has no settings. */
int environment_read(struct environment *environment);

#endif
