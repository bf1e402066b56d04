/* Reading one line of a statistics file: the inverse of snapshot_format(). */
#ifndef INFO_LINE_H
#define INFO_LINE_H

#include "config/snapshot.h"

enum line_kind {
    LINE_OURS,
    LINE_LATER, /* of a format that this release does not know */
    LINE_OTHER, /* cut short, damaged, or not ours */
};

/* Stands for any reason that a later release added. No reason of this release has this number. */
#define REASON_UNKNOWN (PINCACHE_UNCACHED_REASONS - 1)

/* Read the object at *@text, ignoring unknown members. Moves *@text past it, unless the result is LINE_OTHER. */
enum line_kind line_parse(const char **text, struct snapshot *snapshot);

#endif
