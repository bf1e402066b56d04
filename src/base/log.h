/*
 * Messages for people, on stderr.
 *
 * Each message is one write, as processes may share the stream. These calls keep errno, and are not safe inside malloc.
 */
#ifndef BASE_LOG_H
#define BASE_LOG_H

#include <stdint.h>

enum log_level { LOG_LEVEL_OFF, LOG_LEVEL_WARN, LOG_LEVEL_DEBUG };

/* Print "pincache: MESSAGE [cache NAME, pid 123, rank 4]", without the cache if @name is NULL, or the rank if none. */
__attribute__((format(printf, 2, 3))) void log_line(const char *name, const char *format, ...);

/* Print "pincache: MESSAGE", for a line that names its process itself. */
__attribute__((format(printf, 1, 2))) void log_bare(const char *format, ...);

/* The rank that a launcher (Open MPI, PMIx, PMI or Slurm) gave this process, or -1. */
int log_rank(void);

struct size_text {
    char text[32];
};

/* @bytes in the largest unit that divides it, such as "64 MiB". SIZE_MAX is "unlimited". */
struct size_text log_size(uint64_t bytes);

/* A plain number, for a limit. SIZE_MAX is "unlimited". */
struct size_text log_count(uint64_t count);

#endif
