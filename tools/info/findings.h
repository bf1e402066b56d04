/* The findings about this machine, printed as they come, for people or as JSON. */
#ifndef INFO_FINDINGS_H
#define INFO_FINDINGS_H

#include <stdbool.h>
#include <stdint.h>

#include "print.h"

#define PRINTF_LIKE(index) __attribute__((format(printf, index, (index) + 1)))

enum status {
    STATUS_OK,
    STATUS_NOTE,    /* it works, but could be faster; or it is missing, and may not be wanted */
    STATUS_PROBLEM, /* caching is off, registrations will fail, or something that was asked for has no effect */
};

void findings_begin(bool json);
void findings_end(void);

/* A check may print more after a finding: further members if the output is JSON, and else lines at this indent. */
bool findings_are_json(void);
enum { FINDING_INDENT = 21 };

PRINTF_LIKE(3) void finding(const char *topic, enum status status, const char *format, ...);

/* Add a remedy to the last finding. Every finding that is not OK must get one. */
PRINTF_LIKE(1) void finding_remedy(const char *format, ...);

/* Add a member to the last finding. These print nothing unless the output is JSON. */
void finding_text(const char *name, const char *value);
void finding_flag(const char *name, bool value);
void finding_limit(const char *name, uint64_t value); /* UINT64_MAX (no limit) is printed as null */

#endif
