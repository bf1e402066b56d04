/* The PINCACHE_* variables. */
#ifndef CONFIG_ENVIRONMENT_H
#define CONFIG_ENVIRONMENT_H

#include <limits.h>
#include <pincache/pincache.h>
#include <stdbool.h>

#include "base/log.h"

struct environment {
    size_t max_bytes, max_regions, max_device_bytes; /* 0 if unset, SIZE_MAX for unlimited */
    unsigned max_idle_ms;                            /* 0 if unset, UINT_MAX for unlimited */
    enum pincache_monitor monitor;                   /* never HOST */
    enum log_level log;
    bool check;
    bool stats, advice;     /* PINCACHE_STATS=advice sets both */
    const char *stats_file; /* points into the environment; NULL if unset */
};

/*
 * Read the variables, and pass @complain a message for each bad value and, unless PINCACHE_LOG is off, each unknown
 * name. Returns 0, or -EINVAL if a value is bad. In a set-user-ID program, all variables count as unset.
 */
int environment_parse(struct environment *environment, void (*complain)(const char *message));

/* The word for @monitor, as PINCACHE_MONITOR takes it and as statistics show it. */
const char *environment_monitor_name(enum pincache_monitor monitor);

/*
 * Expand PINCACHE_STATS_FILE: write @pattern to @buffer, with %p, %h, %r and %% replaced. The path is made absolute, as
 * the program may later change its working directory.
 *
 * Returns 0 or -ENAMETOOLONG.
 */
int stats_path_expand(const char *pattern, char buffer[PATH_MAX]);

#endif
