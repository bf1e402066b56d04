#include "problem.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

bool problem_note(struct problem *problem, int error, const char *format, ...)
{
    va_list arguments;

    if (atomic_exchange_explicit(&problem->noted, true, memory_order_relaxed))
        return false;
    /* A long path is cut short, but never the cause. */
    va_start(arguments, format);
    vsnprintf(problem->text, sizeof(problem->text) - 128, format, arguments);
    va_end(arguments);
    if (error)
        snprintf(problem->text + strlen(problem->text), 128, ": %s", strerror(error));
    return false;
}

bool problem_note_locking(struct problem *problem, int error, const char *step)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY &&
        (error == ENOMEM || error == EAGAIN || (error == EPERM && limit.rlim_cur == 0)))
        return problem_note(problem, 0, "%s: RLIMIT_MEMLOCK is %s; raise it with ulimit -l, or use fewer threads", step,
                            size_text(limit.rlim_cur).text);
    return problem_note(problem, error, "%s", step);
}

struct size_text size_text(uint64_t bytes)
{
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB"};
    struct size_text result;
    double number = (double)bytes;
    size_t unit = 0;

    for (; number >= 1024 && unit + 1 < sizeof(units) / sizeof(units[0]); unit++)
        number /= 1024;
    snprintf(result.text, sizeof(result.text), "%.*f %s", number == (double)(uint64_t)number ? 0 : 1, number,
             bytes == 1 ? "byte" : units[unit]);
    return result;
}
