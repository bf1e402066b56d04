/* Registering mappings with the userfaultfd, and unregistering them at the end. */
#ifndef MONITOR_WATCH_H
#define MONITOR_WATCH_H

#include "monitor/descriptor.h"
#include "monitor/ranges.h"

/*
 * Watch the mappings under @pages, and learn their extents. Returns MONITOR_WATCHING, or why not.
 *
 * @last is the caller's last byte. @maps is from maps_open(), or -1 to read the list of mappings instead.
 */
int watch_mappings(struct descriptor *uffd, int maps, struct range pages, uintptr_t last);

/* Unregister every mapping of @uffd, and let the threads go that wait for it. Only its one reader may call this. */
void unwatch_all(int uffd);

#endif
