/* The PINCACHE_* variables, and what a cache that leaves everything at its default makes of them. */
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "checks.h"
#include "config/environment.h"

/* In place of the library's: environment_read() calls it for each bad value and each unknown name. */
void log_line(const char *format, ...)
{
    char text[512];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    report_finding("variable", STATUS_PROBLEM, "%s", text);
    report_remedy("Correct the variable, or unset it.");
}

static void report_in_force(const struct environment *environment, const struct pincache_stats *stats)
{
    static const char *const logs[] = {[LOG_LEVEL_OFF] = "off", [LOG_LEVEL_WARN] = "warn", [LOG_LEVEL_DEBUG] = "debug"};
    const char *const monitor = stats->monitor == PINCACHE_MONITOR_KERNEL ? "kernel" : "off";

    report_finding("settings", STATUS_OK, "monitor %s, max_bytes %s%s, max_regions %s%s, log %s, stats %s", monitor,
                   bytes_text(stats->max_bytes).text, environment->max_bytes ? " (PINCACHE_MAX_BYTES)" : "",
                   count_text(stats->max_regions).text, environment->max_regions ? " (PINCACHE_MAX_REGIONS)" : "",
                   logs[environment->log], environment->stats ? "on" : "off");
    report_text("monitor", monitor);
    report_limit("max_bytes", stats->max_bytes);
    report_limit("max_regions", stats->max_regions);
    report_text("log", logs[environment->log]);
    report_flag("stats", environment->stats);
}

static void report_slow_choices(const struct environment *environment)
{
    if (environment->monitor == PINCACHE_MONITOR_OFF) {
        report_finding("variable", STATUS_PROBLEM, "PINCACHE_MONITOR is off, so memory is registered for each use");
        report_remedy("Unset PINCACHE_MONITOR.");
    }
    if (environment->log == LOG_LEVEL_DEBUG) {
        report_finding("variable", STATUS_NOTE, "PINCACHE_LOG is debug, so each pin and unpin writes a line");
        report_remedy("Unset PINCACHE_LOG.");
    }
}

bool check_settings(void)
{
    struct environment environment;
    struct pincache_stats stats;
    const bool valid = environment_read(&environment) == 0;

    /* The report says all that the library would print. */
    setenv("PINCACHE_LOG", "off", 1);
    unsetenv("PINCACHE_STATS");
    const int error = valid ? trial_stats(PINCACHE_MONITOR_AUTO, &stats) : 0;

    if (!valid) {
        report_finding("settings", STATUS_PROBLEM, "no cache can be opened while a variable has a bad value");
        report_remedy("See above.");
    } else if (error) {
        report_finding("settings", STATUS_PROBLEM, "no cache can be opened (%s)", strerror(-error));
        report_remedy(environment.monitor == PINCACHE_MONITOR_KERNEL
                          ? "Unset PINCACHE_MONITOR, or make the kernel monitor work."
                          : "Use Linux 4.14 or later, and check ulimit -n, -u and -v.");
    } else {
        report_in_force(&environment, &stats);
    }
    report_slow_choices(&environment);
    unsetenv("PINCACHE_MONITOR");
    unsetenv("PINCACHE_MAX_BYTES");
    unsetenv("PINCACHE_MAX_REGIONS");
    return valid && !error;
}
