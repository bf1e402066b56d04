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

/* For a check that adds something of its own to a finding: members of its object, or lines at this indent. */
bool findings_are_json(void);
enum { FINDING_INDENT = 21 };

PRINTF_LIKE(3) void finding(const char *topic, enum status status, const char *format, ...);

/* These add to the last finding. Each that is not OK gets a remedy. Facts appear only in JSON. */
PRINTF_LIKE(1) void finding_remedy(const char *format, ...);
void finding_text(const char *name, const char *value);
void finding_flag(const char *name, bool value);
void finding_limit(const char *name, uint64_t value); /* UINT64_MAX is no limit, and null */

#endif
