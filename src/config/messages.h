/*
 * What a cache tells people, if the log level asks for it. It warns once of each kind of trouble, as a job may meet
 * that millions of times. A warning names the cause and the way out.
 */
#ifndef CONFIG_MESSAGES_H
#define CONFIG_MESSAGES_H

#include <stdatomic.h>

#include "config/settings.h"
#include "monitor/event.h"

struct messages {
    const struct settings *settings;
    const char *name;
    _Atomic unsigned warned;
};

static inline void messages_init(struct messages *messages, const struct settings *settings)
{
    messages->settings = settings;
    messages->name = settings->name;
}

static inline bool messages_debug(const struct messages *messages)
{
    return messages->settings->environment.log == LOG_LEVEL_DEBUG;
}

/* The monitor that was insisted on cannot work; or none can, and memory is registered for each use. */
void warn_monitor_failed(const struct messages *messages, const struct monitor_failure *failure);
void warn_monitor_off(const struct messages *messages, const struct monitor_failure *failure);

/* A request of @bytes could never fit: under the cache's limit on host or @device memory, or in one region. */
void warn_over_limit(struct messages *messages, uint64_t bytes, bool device);
void warn_too_long(struct messages *messages, uint64_t bytes);

void warn_backend_full(struct messages *messages, uint64_t bytes, int error, bool memlock);
void warn_unpin_failed(struct messages *messages, const struct pincache_region *region, int error);
void warn_no_memory(struct messages *messages);

void debug_open(const struct messages *messages);
void debug_call(const struct messages *messages, const char *call, const struct pincache_region *region,
                const char *why, int error);

/* A caller may meet -EAGAIN as a matter of course, so that is no warning. */
void debug_no_room(const struct messages *messages, uint64_t bytes);

#endif
