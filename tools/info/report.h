/* The report: a list of findings, printed as they come, for people or as JSON. */
#ifndef INFO_REPORT_H
#define INFO_REPORT_H

#include <stdbool.h>
#include <stdint.h>

#define PRINTF_LIKE(index) __attribute__((format(printf, index, (index) + 1)))

enum status {
    STATUS_OK,
    STATUS_NOTE,    /* it works, but could be faster; or it is missing, and may not be wanted */
    STATUS_PROBLEM, /* caching is off, registrations will fail, or something that was asked for has no effect */
};

void report_begin(bool json);
void report_end(void);

PRINTF_LIKE(3) void report_finding(const char *topic, enum status status, const char *format, ...);

/* These add to the last finding. Each that is not OK gets a remedy. Facts appear only in JSON. */
PRINTF_LIKE(1) void report_remedy(const char *format, ...);
void report_text(const char *name, const char *value);
void report_flag(const char *name, bool value);
void report_limit(const char *name, uint64_t value); /* UINT64_MAX is no limit, and null */

struct amount_text {
    char text[32];
};

/* Both say "unlimited" for UINT64_MAX. */
struct amount_text bytes_text(uint64_t bytes);
struct amount_text count_text(uint64_t count);

#endif
