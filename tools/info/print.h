/* Printing to stdout, for people and as JSON. */
#ifndef INFO_PRINT_H
#define INFO_PRINT_H

#include "base/log.h"

/* The longest text that is printed in one piece. */
enum { TEXT_BYTES = 8192 };

/* Print @text with word wrap, and a newline. The cursor must be at column @indent, where further lines also start. */
void print_wrapped(const char *text, int indent);

void print_json_string(const char *string);

/* Such as "1.5 GiB", rounded down to a tenth. UINT64_MAX is "unlimited". */
struct size_text bytes_text(uint64_t bytes);

static inline const char *plural(uint64_t count, const char *ending)
{
    return count == 1 ? "" : ending;
}

#endif
