/* Reading one line of a statistics file: the inverse of snapshot_format(). */
#ifndef INFO_LINE_H
#define INFO_LINE_H

#include "config/snapshot.h"

enum line_kind {
    LINE_OURS,
    LINE_LATER, /* of a format that this release does not know */
    LINE_OTHER, /* cut short, damaged, or not ours */
};

/* The reason of a mapping, if a later release added it. */
#define REASON_UNKNOWN (PINCACHE_UNCACHED_REASONS - 1)

/* Read the object at *@text, and move past it unless it is LINE_OTHER. Members that it does not know are ignored. */
enum line_kind line_parse(const char **text, struct snapshot *snapshot);

#endif
