#include "base/log.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/compiler.h"

/* A pipe keeps a write of this size in one piece. A longer message is cut short, and still says where it is from. */
enum { LINE_BYTES = 1024, ORIGIN_BYTES = 128 };

int log_rank(void)
{
    /* Slurm's comes last: under mpirun in a Slurm allocation, all the ranks of a node have the same SLURM_PROCID. */
    static const char *const variables[] = {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"};

    for (size_t i = 0; i < ARRAY_SIZE(variables); i++) {
        const char *const text = getenv(variables[i]);
        const size_t digits = text ? strspn(text, "0123456789") : 0;

        if (digits && digits < 10 && !text[digits])
            return (int)strtol(text, NULL, 10);
    }
    return -1;
}

static void write_origin(char text[ORIGIN_BYTES], const char *name)
{
    const int rank = log_rank();
    char cache[80] = "", in_job[24] = "";

    if (name)
        snprintf(cache, sizeof(cache), "cache %.64s, ", name);
    if (rank >= 0)
        snprintf(in_job, sizeof(in_job), ", rank %d", rank);
    snprintf(text, ORIGIN_BYTES, " [%spid %d%s]", cache, getpid(), in_job);
}

__attribute__((format(printf, 3, 0))) static void print(const char *name, bool with_origin, const char *format,
                                                        va_list arguments)
{
    const int saved_errno = errno;
    char line[LINE_BYTES] = "pincache: ";
    size_t length = strlen(line);

    vsnprintf(line + length, sizeof(line) - ORIGIN_BYTES - length, format, arguments);
    if (with_origin)
        write_origin(line + strlen(line), name);
    length = strlen(line);
    line[length++] = '\n';
    fwrite(line, 1, length, stderr);
    fflush(stderr);
    errno = saved_errno;
}

void log_line(const char *name, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    print(name, true, format, arguments);
    va_end(arguments);
}

void log_bare(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    print(NULL, false, format, arguments);
    va_end(arguments);
}

struct size_text log_size(uint64_t bytes)
{
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB"};
    struct size_text size;
    size_t unit = 0;

    if (bytes == SIZE_MAX)
        return log_count(bytes);
    for (; bytes && bytes % 1024 == 0 && unit + 1 < ARRAY_SIZE(units); unit++)
        bytes /= 1024;
    snprintf(size.text, sizeof(size.text), "%" PRIu64 " %s", bytes, units[unit]);
    return size;
}

struct size_text log_count(uint64_t count)
{
    struct size_text number = {"unlimited"};

    if (count != SIZE_MAX)
        snprintf(number.text, sizeof(number.text), "%" PRIu64, count);
    return number;
}
