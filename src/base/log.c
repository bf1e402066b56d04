#include "base/log.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/compiler.h"

void log_line(const char *format, ...)
{
    const int saved_errno = errno;
    char line[512] = "pincache: ";
    size_t length = strlen(line);
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(line + length, sizeof(line) - length, format, arguments);
    va_end(arguments);
    length = strlen(line);
    line[length++] = '\n';
    fwrite(line, 1, length, stderr);
    fflush(stderr);
    errno = saved_errno;
}

struct size_text log_size(uint64_t bytes)
{
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB"};
    struct size_text size;
    size_t unit = 0;

    for (; bytes && bytes % 1024 == 0 && unit + 1 < ARRAY_SIZE(units); unit++)
        bytes /= 1024;
    snprintf(size.text, sizeof(size.text), "%" PRIu64 " %s", bytes, units[unit]);
    return size;
}
