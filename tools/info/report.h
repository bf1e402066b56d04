/* pincache-info --report: what a job's statistics files add up to, and what to do about it. */
#ifndef INFO_REPORT_H
#define INFO_REPORT_H

#include <stdbool.h>

/* @paths ends with NULL. Reports on the files that can be used, and returns whether all of them could. */
bool report_on_files(char *const *paths, bool json);

#endif
