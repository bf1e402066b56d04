/* The name of a process's statistics file. */
#ifndef CONFIG_STATS_PATH_H
#define CONFIG_STATS_PATH_H

#include <limits.h>

/*
 * Replace %p, %h, %r and %% in @pattern. The path is made absolute, as the program may change its directory.
 *
 * Returns 0 or -ENAMETOOLONG.
 */
int stats_path_expand(const char *pattern, char buffer[PATH_MAX]);

#endif
