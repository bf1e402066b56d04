#include "settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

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

/* Whether the variable @name holds @word, ignoring case and blanks. An unset variable counts as "". */
static bool says(const char *name, const char *word)
{
    const char *const value = getenv(name);
    char first[16] = "";

    if (value)
        sscanf(value, "%15s", first);
    return strcasecmp(first, word) == 0;
}

bool settings_under_pincache_run(void)
{
    const char *const stacks = getenv("PINCACHE_RUN");

    return stacks && strstr(stacks, "openmpi");
}

bool settings_limit_regions(void)
{
    return !says("PINCACHE_MAX_REGIONS", "");
}

bool settings_want_stats(void)
{
    const char *const name = "PINCACHE_STATS";

    return says(name, "1") || says(name, "yes") || says(name, "on") || says(name, "true");
}

bool settings_want_warnings(void)
{
    return !says("PINCACHE_LOG", "off");
}
