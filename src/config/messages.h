/*
 * A cache's warnings and debug lines. A cache warns only once of each kind of trouble, as a job may meet it millions of
 * times. A warning names the cause and the way out. Each function checks the log level itself, except debug_call().
 */
#ifndef CONFIG_MESSAGES_H
#define CONFIG_MESSAGES_H

#include <stdatomic.h>

#include "config/settings.h"
#include "monitor/event.h"

struct messages {
    const struct settings *settings;
    _Atomic unsigned warned;
};

static inline bool messages_debug(const struct messages *messages)
{
    return messages->settings->environment.log == LOG_LEVEL_DEBUG;
}

/* The monitor that was asked for cannot start, so the open fails. */
void warn_monitor_failed(const struct messages *messages, const struct monitor_failure *failure);

/* No monitor can start, so memory is registered for each use. Printed once in a process. */
void warn_monitor_off(const struct messages *messages, const struct monitor_failure *failure);

/* A request of @bytes is by itself over the cache's limit on host memory, or on device memory if @device is set. */
void warn_over_limit(struct messages *messages, uint64_t bytes, bool device);

/* A request of @bytes is longer than the backend's longest region. */
void warn_too_long(struct messages *messages, uint64_t bytes);

void warn_backend_full(struct messages *messages, uint64_t bytes, int error, bool memlock);
void warn_unpin_failed(struct messages *messages, const struct pincache_region *region, int error);
void warn_no_memory(struct messages *messages);

void debug_open(const struct messages *messages);
void debug_call(const struct messages *messages, const char *call, const struct pincache_region *region,
                const char *why, int error);

/* An acquire returns -EAGAIN. That is routine for some callers, so it gets no warning. */
void debug_no_room(const struct messages *messages, uint64_t bytes);

#endif
