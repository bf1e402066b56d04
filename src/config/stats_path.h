/* The name of a process's statistics file. */
#ifndef CONFIG_STATS_PATH_H
#define CONFIG_STATS_PATH_H

#include <limits.h>

/*
 * Write @pattern to @buffer, with %p, %h, %r and %% replaced. The path is made absolute, as the program may later
 * change its working directory.
 *
 * Returns 0 or -ENAMETOOLONG.
 */
int stats_path_expand(const char *pattern, char buffer[PATH_MAX]);

#endif
