/*
 * PINCACHE_STATS_FILE: a thread that appends a line about one cache every second.
 *
 * The thread alone writes, and has a descriptor table of its own. So it takes no number that the program expects to
 * get, cannot write to one that the program has reused, and keeps SIGPIPE and SIGXFSZ to itself. It opens the file anew
 * for each line, and so follows a file that is rotated or removed.
 */
#ifndef CONFIG_STATS_FILE_H
#define CONFIG_STATS_FILE_H

#include "config/snapshot.h"

struct stats_file;
struct diagnosis;

/* Called on the file's thread, to fill in all but `line` and `final`. */
typedef void take_snapshot_function(struct diagnosis *diagnosis, struct snapshot *snapshot);

/*
 * Create the file that @pattern names, and start the thread.
 *
 * On any failure it returns NULL, and the first in a process for this pattern gets a warning if @warn is set.
 */
struct stats_file *stats_file_start(const char *pattern, bool warn, take_snapshot_function *take,
                                    struct diagnosis *diagnosis);

/* Write the final line, end the thread and free @file. Warns, likewise, if a line was lost. NULL is fine. */
void stats_file_stop(struct stats_file *file);

#endif
