/*
 * PINCACHE_STATS_FILE: a thread that appends a line about one cache every second.
 *
 * Only that thread writes lines. It has a descriptor table of its own, so it neither takes a descriptor number that the
 * program expects to get nor writes to one that the program has reused. It blocks all signals, so a SIGPIPE or SIGXFSZ
 * from a write never reaches the program. It opens the file anew for each line, in case it was rotated or removed.
 */
#ifndef CONFIG_STATS_FILE_H
#define CONFIG_STATS_FILE_H

#include "config/snapshot.h"

struct stats_file;
struct diagnosis;

/* Called on the file's thread. Returns the cache's snapshot, up to date except for `line` and `final`. */
typedef struct snapshot *take_snapshot_function(struct diagnosis *diagnosis);

/*
 * Create the file that @pattern names, and start the thread.
 *
 * On any failure it returns NULL. If @warn is set it also warns, unless the last such warning was about the same path.
 */
struct stats_file *stats_file_start(const char *pattern, bool warn, take_snapshot_function *take,
                                    struct diagnosis *diagnosis);

/* Write the final line, end the thread and free @file, which may be NULL. Warns in the same way if a write failed. */
void stats_file_stop(struct stats_file *file);

#endif
