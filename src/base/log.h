/* Messages for people. Each is one write to stderr, as processes may share it, and keeps errno. Not inside malloc. */
#ifndef BASE_LOG_H
#define BASE_LOG_H

#include <stdint.h>

enum log_level { LOG_LEVEL_OFF, LOG_LEVEL_WARN, LOG_LEVEL_DEBUG };

/* Print "pincache: ", the message and a newline. */
__attribute__((format(printf, 1, 2))) void log_line(const char *format, ...);

struct size_text {
    char text[32];
};

/* Such as "64 MiB": the largest unit in which it is whole. */
struct size_text log_size(uint64_t bytes);

#endif
