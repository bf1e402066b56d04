/* The PINCACHE_* variables, and the settings that they give a cache whose program chooses nothing. */
#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/compiler.h"
#include "checks.h"
#include "config/environment.h"

static void complain(const char *text)
{
    finding("variable", STATUS_PROBLEM, "%s", text);
    finding_remedy("Correct the variable, or unset it.");
}

static struct size_text idle_text(uint64_t milliseconds)
{
    struct size_text idle = {"unlimited"};

    if (milliseconds != UINT_MAX)
        snprintf(idle.text, sizeof(idle.text), "%" PRIu64 " ms", milliseconds);
    return idle;
}

static void show_in_force(const struct environment *environment, const struct pincache_stats *stats)
{
    static const char *const logs[] = {[LOG_LEVEL_OFF] = "off", [LOG_LEVEL_WARN] = "warn", [LOG_LEVEL_DEBUG] = "debug"};
    const char *const monitor = environment_monitor_name(stats->monitor), *const file = environment->stats_file;

    finding("settings", STATUS_OK,
            "monitor %s, max_bytes %s%s, max_regions %s%s, max_device_bytes %s, max_idle %s, log %s, check %s, "
            "stats %s, stats_file %s",
            monitor, bytes_text(stats->max_bytes).text, environment->max_bytes ? " (PINCACHE_MAX_BYTES)" : "",
            log_count(stats->max_regions).text, environment->max_regions ? " (PINCACHE_MAX_REGIONS)" : "",
            bytes_text(stats->max_device_bytes).text, idle_text(stats->max_idle_ms).text, logs[environment->log],
            environment->check ? "on" : "off",
            environment->advice  ? "advice"
            : environment->stats ? "on"
                                 : "off",
            file ? file : "none");
    finding_text("monitor", monitor);
    finding_limit("max_bytes", stats->max_bytes);
    finding_limit("max_regions", stats->max_regions);
    finding_limit("max_device_bytes", stats->max_device_bytes);
    finding_limit("max_idle_ms", stats->max_idle_ms == UINT_MAX ? UINT64_MAX : stats->max_idle_ms);
    finding_text("log", logs[environment->log]);
    finding_flag("check", environment->check);
    finding_flag("stats", environment->stats);
    if (file)
        finding_text("stats_file", file);
    if (environment->monitor == PINCACHE_MONITOR_WIDE && stats->monitor != PINCACHE_MONITOR_WIDE) {
        finding("variable", STATUS_PROBLEM,
                "PINCACHE_MONITOR is wide, which is auto without libpincache-hooks in force");
        finding_remedy("Run the program with LD_PRELOAD=%s", hooks_path());
    }
}

/* Does not create the file, as %p, %h and %r will expand differently in the job. */
static void check_stats_file(const char *pattern)
{
    char path[PATH_MAX];
    int error = -stats_path_expand(pattern, path);
    struct stat status;

    if (!error && stat(path, &status) == 0)
        error = S_ISDIR(status.st_mode) ? EISDIR : access(path, W_OK) ? errno : 0;
    else if (!error)
        error = errno != ENOENT || access(dirname(path), W_OK) ? errno : 0;
    if (error) {
        finding("variable", STATUS_PROBLEM, "PINCACHE_STATS_FILE is %s, which cannot be written (%s)", pattern,
                strerror(error));
        finding_remedy("Name a file in a directory that exists, and that the job can write.");
    }
}

static void show_failure(const struct environment *environment, int error)
{
    finding("settings", STATUS_PROBLEM, "no cache can be opened (%s)", strerror(-error));
    if (environment->monitor == PINCACHE_MONITOR_KERNEL)
        finding_remedy("Unset PINCACHE_MONITOR, or make the kernel monitor work.");
    else if (environment->monitor == PINCACHE_MONITOR_HOOKS)
        finding_remedy("Unset PINCACHE_MONITOR, or run the program with LD_PRELOAD=%s", hooks_path());
    else
        finding_remedy("Use Linux 4.14 or later, and check ulimit -n, -u and -v.");
}

static void show_slow_choices(const struct environment *environment)
{
    if (environment->monitor == PINCACHE_MONITOR_OFF) {
        finding("variable", STATUS_PROBLEM, "PINCACHE_MONITOR is off, so memory is registered for each use");
        finding_remedy("Unset PINCACHE_MONITOR.");
    }
    if (environment->log == LOG_LEVEL_DEBUG) {
        finding("variable", STATUS_NOTE, "PINCACHE_LOG is debug, so each pin and unpin writes a line");
        finding_remedy("Unset PINCACHE_LOG.");
    }
    if (environment->check) {
        finding("variable", STATUS_NOTE, "PINCACHE_CHECK is on, so each acquire and release takes a slow path");
        finding_remedy("Unset PINCACHE_CHECK once the mistake is found.");
    }
}

bool check_settings(void)
{
    static const char *const others[] = {"PINCACHE_MONITOR",          "PINCACHE_MAX_BYTES", "PINCACHE_MAX_REGIONS",
                                         "PINCACHE_MAX_DEVICE_BYTES", "PINCACHE_MAX_IDLE",  "PINCACHE_CHECK"};
    struct environment environment;
    struct pincache_stats stats;
    const bool valid = environment_parse(&environment, complain) == 0;

    /* The library's messages would only repeat the findings, and the trials must leave no statistics behind. */
    setenv("PINCACHE_LOG", "off", 1);
    unsetenv("PINCACHE_STATS");
    unsetenv("PINCACHE_STATS_FILE");
    const int error = valid ? trial_stats(PINCACHE_MONITOR_AUTO, &stats) : 0;

    if (!valid) {
        finding("settings", STATUS_PROBLEM, "no cache can be opened while a variable has a bad value");
        finding_remedy("See above.");
    } else if (error) {
        show_failure(&environment, error);
    } else {
        show_in_force(&environment, &stats);
    }
    show_slow_choices(&environment);
    if (environment.stats_file)
        check_stats_file(environment.stats_file);
    for (size_t i = 0; i < ARRAY_SIZE(others); i++)
        unsetenv(others[i]);
    return valid && !error;
}
