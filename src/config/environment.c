#include "config/environment.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/compiler.h"
#include "config/json.h"
#include "config/parse.h"

#define PREFIX "PINCACHE_"

enum { MESSAGE_BYTES = 400 };

static bool read_max_bytes(const char *text, struct environment *environment)
{
    return parse_size(text, &environment->max_bytes);
}

static bool read_max_regions(const char *text, struct environment *environment)
{
    return parse_count(text, &environment->max_regions);
}

static bool read_max_device_bytes(const char *text, struct environment *environment)
{
    return parse_size(text, &environment->max_device_bytes);
}

static bool read_max_idle(const char *text, struct environment *environment)
{
    return parse_duration(text, &environment->max_idle_ms);
}

static const char *const monitor_names[] = {
    [PINCACHE_MONITOR_AUTO] = "auto", [PINCACHE_MONITOR_KERNEL] = "kernel", [PINCACHE_MONITOR_HOST] = "host",
    [PINCACHE_MONITOR_OFF] = "off",   [PINCACHE_MONITOR_HOOKS] = "hooks",   [PINCACHE_MONITOR_WIDE] = "wide",
};

const char *environment_monitor_name(enum pincache_monitor monitor)
{
    return monitor_names[monitor];
}

/* The variable cannot choose HOST, which is safe only in a program that calls pincache_invalidate(). */
static bool read_monitor(const char *text, struct environment *environment)
{
    for (unsigned monitor = 0; monitor < ARRAY_SIZE(monitor_names); monitor++) {
        if (monitor != PINCACHE_MONITOR_HOST && is_word(text, monitor_names[monitor])) {
            environment->monitor = monitor;
            return true;
        }
    }
    return false;
}

static bool read_log(const char *text, struct environment *environment)
{
    if (is_word(text, "off"))
        environment->log = LOG_LEVEL_OFF;
    else if (is_word(text, "debug"))
        environment->log = LOG_LEVEL_DEBUG;
    else
        return is_word(text, "warn");
    return true;
}

static bool read_check(const char *text, struct environment *environment)
{
    return parse_switch(text, &environment->check);
}

static bool read_stats(const char *text, struct environment *environment)
{
    environment->stats = environment->advice = is_word(text, "advice");
    return environment->advice || parse_switch(text, &environment->stats);
}

static bool read_stats_file(const char *text, struct environment *environment)
{
    environment->stats_file = text;
    return true;
}

static const struct variable {
    const char *name, *expected;
    bool (*read)(const char *text, struct environment *environment);
} variables[] = {
    {PREFIX "MAX_BYTES", "a size above 0, such as 64M, 1.5G or 67108864, or unlimited", read_max_bytes},
    {PREFIX "MAX_REGIONS", "a number above 0, such as 4096 or 64K, or unlimited", read_max_regions},
    {PREFIX "MAX_DEVICE_BYTES", "a size above 0, such as 64M, 1.5G or 67108864, or unlimited", read_max_device_bytes},
    {PREFIX "MAX_IDLE", "a time from 1 ms to 49 days with its unit, such as 500ms, 2s or 5 min, or unlimited",
     read_max_idle},
    {PREFIX "MONITOR", "auto, kernel, hooks, wide or off", read_monitor},
    {PREFIX "LOG", "off, warn or debug", read_log},
    {PREFIX "CHECK", "1 or 0", read_check},
    {PREFIX "STATS", "1, 0 or advice", read_stats},
    {PREFIX "STATS_FILE", "a path", read_stats_file},
};

/* Whether the environment entry at @name, which has its '=' after @length bytes, is a variable of ours. */
static bool is_known(const char *name, size_t length)
{
    /* This one is not a setting: pincache-run sets it for its own libraries. */
    if (strncmp(name, PREFIX "RUN=", length + 1) == 0)
        return true;
    for (size_t i = 0; i < ARRAY_SIZE(variables); i++)
        if (strlen(variables[i].name) == length && memcmp(variables[i].name, name, length) == 0)
            return true;
    return false;
}

static void complain_of_unknown_names(void (*complain)(const char *message))
{
    char message[MESSAGE_BYTES];

    for (char *const *entry = environ; entry && *entry; entry++) {
        const char *const equals = strncmp(*entry, PREFIX, strlen(PREFIX)) ? NULL : strchr(*entry, '=');

        if (!equals || is_word(equals + 1, "") || is_known(*entry, (size_t)(equals - *entry)))
            continue;
        snprintf(message, sizeof(message),
                 "%.*s is not a setting, and is ignored; the environment variables are " PREFIX " followed by "
                 "MAX_BYTES, MAX_REGIONS, MAX_DEVICE_BYTES, MAX_IDLE, MONITOR, LOG, CHECK, STATS or STATS_FILE",
                 (int)MIN(equals - *entry, 100), *entry);
        complain(message);
    }
}

int environment_parse(struct environment *environment, void (*complain)(const char *message))
{
    char message[MESSAGE_BYTES];
    int error = 0;

    *environment = (struct environment){.log = LOG_LEVEL_WARN};
    if (getauxval(AT_SECURE))
        return 0;
    for (size_t i = 0; i < ARRAY_SIZE(variables); i++) {
        const char *const text = getenv(variables[i].name);

        if (is_word(text, "") || variables[i].read(text, environment))
            continue;
        snprintf(message, sizeof(message), "%s is \"%.100s\", but this environment variable must be %s",
                 variables[i].name, text, variables[i].expected);
        complain(message);
        error = -EINVAL;
    }
    if (environment->log >= LOG_LEVEL_WARN)
        complain_of_unknown_names(complain);
    return error;
}

/* Append what %@letter stands for. Returns false if it stands for nothing. */
static bool append_field(struct json_text *path, char letter)
{
    struct utsname system = {0};

    if (letter == 'h' && uname(&system) == 0)
        json_append(path, "%s", system.nodename);
    else if (letter == 'p')
        json_append(path, "%d", getpid());
    else if (letter == 'r')
        json_append(path, "%d", MAX(log_rank(), 0));
    else if (letter == '%')
        json_append(path, "%%");
    else
        return false;
    return true;
}

int stats_path_expand(const char *pattern, char buffer[PATH_MAX])
{
    const char *const end = parse_trim(&pattern);
    struct json_text *const path = &(struct json_text){buffer, PATH_MAX, 0};

    *buffer = 0;
    if (*pattern != '/' && getcwd(path->buffer, path->size)) {
        path->length = strlen(path->buffer);
        json_append(path, "/");
    }
    for (const char *at = pattern; at < end; at++)
        if (*at == '%' && append_field(path, at[1]))
            at++;
        else
            json_append_byte(path, *at);
    return path->length + 1 < path->size ? 0 : -ENAMETOOLONG;
}
