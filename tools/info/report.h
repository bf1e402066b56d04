/* pincache-info --report: what a job's statistics files add up to, and what to do about it. */
#ifndef INFO_REPORT_H
#define INFO_REPORT_H

#include <stdbool.h>

/* @paths ends with NULL. Reports on all that it can read, and returns whether that was every file. */
bool report_on_files(char *const *paths, bool json);

#endif
