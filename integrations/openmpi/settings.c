#include "settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "config/word.h"

void settings_adopt(void)
{
    static const char prefix[] = "OMPI_PINCACHE_";

    for (size_t i = 0; environ[i]; i++) {
        const char *const value = strchr(environ[i], '=');
        char name[128];

        if (!value || strncmp(environ[i], prefix, strlen(prefix)) != 0)
            continue;
        const char *const start = environ[i] + strlen("OMPI_");
        snprintf(name, sizeof(name), "%.*s", (int)(value - start), start);
        setenv(name, value + 1, 0);
    }
}

bool settings_under_pincache_run(void)
{
    const char *const stacks = getenv("PINCACHE_RUN");

    return stacks && strstr(stacks, "openmpi");
}

bool settings_limit_regions(void)
{
    return !is_word(getenv("PINCACHE_MAX_REGIONS"), "");
}

bool settings_want_stats(void)
{
    const char *const stats = getenv("PINCACHE_STATS");

    return is_word(stats, "1") || is_word(stats, "yes") || is_word(stats, "on") || is_word(stats, "true") ||
           is_word(stats, "advice");
}

bool settings_want_warnings(void)
{
    return !is_word(getenv("PINCACHE_LOG"), "off");
}
