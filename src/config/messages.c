#include "config/messages.h"

#include <errno.h>
#include <string.h>
#include <sys/resource.h>

#include "base/fork.h"

enum warning {
    OVER_LIMIT = 1,
    OVER_DEVICE_LIMIT = 2,
    TOO_LONG = 4,
    BACKEND_FULL = 8,
    UNPIN_FAILED = 16,
    NO_MEMORY = 32
};

FORK_WIPED(_Atomic bool, warned_of_monitor);

static bool warnings_are_on(const struct messages *messages)
{
    return messages->settings->environment.log >= LOG_LEVEL_WARN;
}

/* True the first time that a cache meets @warning, if warnings are on. */
static bool should_warn(struct messages *messages, enum warning warning)
{
    return warnings_are_on(messages) &&
           !(atomic_fetch_or_explicit(&messages->warned, warning, memory_order_relaxed) & warning);
}

void warn_monitor_failed(const struct messages *messages, const struct monitor_failure *failure)
{
    const bool by_variable = messages->settings->monitor_from_environment;
    const bool hooks = messages->settings->monitor == PINCACHE_MONITOR_HOOKS;

    /* A program that chose the monitor itself can handle the error, so the message is then only for debugging. */
    if (by_variable ? warnings_are_on(messages) : messages_debug(messages))
        log_line(messages->settings->name, "cannot watch memory with %s (%s: %s); %s, or %s",
                 hooks ? "the hooks" : "userfaultfd", failure->step, strerror(-failure->error),
                 hooks ? "put libpincache-hooks.so.0 first in the environment variable LD_PRELOAD" : "allow it",
                 by_variable ? "set the environment variable PINCACHE_MONITOR to auto"
                             : "use the C constant PINCACHE_MONITOR_AUTO");
}

void warn_monitor_off(const struct messages *messages, const struct monitor_failure *failure)
{
    if (warnings_are_on(messages) && !atomic_exchange_explicit(warned_of_monitor, true, memory_order_relaxed))
        log_line(messages->settings->name,
                 "cannot watch memory with userfaultfd (%s: %s), so it is registered for each use; allow userfaultfd, "
                 "or set the environment variables LD_PRELOAD=libpincache-hooks.so.0 and PINCACHE_MONITOR=wide, or in "
                 "the program use the C constant PINCACHE_MONITOR_HOST or PINCACHE_STABLE",
                 failure->step, strerror(-failure->error));
}

/* The memlock limit, if the backend draws on it; else RLIM_INFINITY. */
static rlim_t memlock_of(const struct settings *settings)
{
    struct rlimit limit;

    if (!(settings->backend.flags & PINCACHE_BACKEND_MEMLOCK) || getrlimit(RLIMIT_MEMLOCK, &limit))
        return RLIM_INFINITY;
    return limit.rlim_cur;
}

void warn_over_limit(struct messages *messages, uint64_t bytes, bool device)
{
    const struct settings *const settings = messages->settings;
    const size_t limit = device ? settings->max_device_bytes : settings->max_bytes;

    if (!should_warn(messages, device ? OVER_DEVICE_LIMIT : OVER_LIMIT))
        return;
    if (!device && limit == settings->backend.default_max_bytes && memlock_of(settings) <= limit)
        log_line(settings->name, "cannot pin %s: RLIMIT_MEMLOCK is %s; raise it with ulimit -l", log_size(bytes).text,
                 log_size(memlock_of(settings)).text);
    else
        log_line(settings->name,
                 "cannot pin %s: the cache's limit is %s; raise %s in the program's config, or the environment "
                 "variable %s",
                 log_size(bytes).text, log_size(limit).text, device ? "max_device_bytes" : "max_bytes",
                 device ? "PINCACHE_MAX_DEVICE_BYTES" : "PINCACHE_MAX_BYTES");
}

void warn_too_long(struct messages *messages, uint64_t bytes)
{
    const struct pincache_backend *const backend = &messages->settings->backend;

    if (should_warn(messages, TOO_LONG))
        log_line(messages->settings->name,
                 "cannot pin %s: the longest region that the backend (%s) takes is %s; send it in pieces, as "
                 "pincache_acquire_prefix() does",
                 log_size(bytes).text, backend->name, log_size(backend->max_region_bytes).text);
}

void warn_backend_full(struct messages *messages, uint64_t bytes, int error, bool memlock)
{
    const struct settings *const settings = messages->settings;

    if (!should_warn(messages, BACKEND_FULL))
        return;
    if (memlock && memlock_of(settings) != RLIM_INFINITY)
        log_line(settings->name,
                 "cannot pin %s: %s is out of lockable memory, and nothing is idle; RLIMIT_MEMLOCK is %s; raise it "
                 "with ulimit -l, or hold fewer leases",
                 log_size(bytes).text, settings->backend.name, log_size(memlock_of(settings)).text);
    else
        log_line(settings->name, "cannot pin %s: the backend (%s) is full (%s), and nothing is idle; hold fewer leases",
                 log_size(bytes).text, settings->backend.name, strerror(-error));
}

void warn_unpin_failed(struct messages *messages, const struct pincache_region *region, int error)
{
    if (should_warn(messages, UNPIN_FAILED))
        log_line(messages->settings->name,
                 "cannot unpin %s at %p (%s: %s); it counts against the limits, and is tried again until the cache "
                 "closes",
                 log_size(region->length).text, region->addr, messages->settings->backend.name, strerror(-error));
}

void warn_no_memory(struct messages *messages)
{
    if (should_warn(messages, NO_MEMORY))
        log_line(messages->settings->name,
                 "cannot map memory for the cache's own records; check ulimit -v and vm.max_map_count");
}

void debug_open(const struct messages *messages)
{
    const struct settings *const settings = messages->settings;

    if (messages_debug(messages))
        log_line(NULL, "%s: opened with monitor=%s max_bytes=%s max_regions=%s", settings->name,
                 environment_monitor_name(settings->monitor), log_count(settings->max_bytes).text,
                 log_count(settings->max_regions).text);
}

void debug_call(const struct messages *messages, const char *call, const struct pincache_region *region,
                const char *why, int error)
{
    log_line(NULL, "%s: %s %p, %s, access 0x%x (%s): %s", messages->settings->name, call, region->addr,
             log_size(region->length).text, region->access, why, error ? strerror(-error) : "done");
}

void debug_no_room(const struct messages *messages, uint64_t bytes)
{
    if (messages_debug(messages))
        log_line(NULL, "%s: no room for %s until a lease or an unpin ends", messages->settings->name,
                 log_size(bytes).text);
}
