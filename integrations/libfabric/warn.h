/* The hook's own messages. */
#ifndef LIBFABRIC_WARN_H
#define LIBFABRIC_WARN_H

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "config/word.h"

/* Print a line on stderr, unless @said is set already or PINCACHE_LOG is "off". */
__attribute__((format(printf, 2, 3))) static inline void warn_once(atomic_flag *said, const char *format, ...)
{
    char text[512];
    va_list arguments;

    if (is_word(getenv("PINCACHE_LOG"), "off") || atomic_flag_test_and_set_explicit(said, memory_order_relaxed))
        return;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    fprintf(stderr, "pincache: %s [pid %d]\n", text, (int)getpid());
}

#endif
