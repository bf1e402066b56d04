#include "config/environment.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "base/compiler.h"
#include "config/parse.h"

#define PREFIX "PINCACHE_"

static bool read_max_bytes(const char *text, struct environment *environment)
{
    return parse_size(text, &environment->max_bytes);
}

static bool read_max_regions(const char *text, struct environment *environment)
{
    return parse_count(text, &environment->max_regions);
}

static bool read_monitor(const char *text, struct environment *environment)
{
    if (parse_is_word(text, "kernel"))
        environment->monitor = PINCACHE_MONITOR_KERNEL;
    else if (parse_is_word(text, "off"))
        environment->monitor = PINCACHE_MONITOR_OFF;
    else
        return parse_is_word(text, "auto");
    return true;
}

static bool read_log(const char *text, struct environment *environment)
{
    if (parse_is_word(text, "off"))
        environment->log = LOG_LEVEL_OFF;
    else if (parse_is_word(text, "debug"))
        environment->log = LOG_LEVEL_DEBUG;
    else
        return parse_is_word(text, "warn");
    return true;
}

static bool read_stats(const char *text, struct environment *environment)
{
    static const char *const no_then_yes[] = {"0", "1", "no", "yes", "off", "on", "false", "true"};

    for (size_t i = 0; i < ARRAY_SIZE(no_then_yes); i++) {
        if (parse_is_word(text, no_then_yes[i])) {
            environment->stats = i % 2;
            return true;
        }
    }
    return false;
}

static const struct variable {
    const char *name, *expected;
    bool (*read)(const char *text, struct environment *environment);
} variables[] = {
    {PREFIX "MAX_BYTES", "a size above 0, such as 64M, 1.5G or 67108864, or unlimited", read_max_bytes},
    {PREFIX "MAX_REGIONS", "a number above 0, such as 4096 or 64K, or unlimited", read_max_regions},
    {PREFIX "MONITOR", "auto, kernel or off", read_monitor},
    {PREFIX "LOG", "off, warn or debug", read_log},
    {PREFIX "STATS", "1 or 0", read_stats},
};

static bool is_known(const char *name, size_t length)
{
    for (size_t i = 0; i < ARRAY_SIZE(variables); i++)
        if (strlen(variables[i].name) == length && memcmp(variables[i].name, name, length) == 0)
            return true;
    return false;
}

static void warn_of_unknown_names(void)
{
    for (char *const *entry = environ; entry && *entry; entry++) {
        const char *const equals = strncmp(*entry, PREFIX, strlen(PREFIX)) ? NULL : strchr(*entry, '=');

        if (equals && !parse_is_blank(equals + 1) && !is_known(*entry, (size_t)(equals - *entry)))
            log_line("%.*s is not a setting, and is ignored; after " PREFIX
                     " comes MAX_BYTES, MAX_REGIONS, MONITOR, LOG or STATS",
                     (int)(equals - *entry), *entry);
    }
}

int environment_read(struct environment *environment)
{
    int error = 0;

    *environment = (struct environment){.log = LOG_LEVEL_WARN};
    if (getauxval(AT_SECURE))
        return 0;
    for (size_t i = 0; i < ARRAY_SIZE(variables); i++) {
        const char *const text = getenv(variables[i].name);

        if (text && !parse_is_blank(text) && !variables[i].read(text, environment)) {
            log_line("%s is \"%.100s\", but must be %s", variables[i].name, text, variables[i].expected);
            error = -EINVAL;
        }
    }
    if (environment->log >= LOG_LEVEL_WARN)
        warn_of_unknown_names();
    return error;
}
