/* Deciding whether memory can be watched, and watching it. */
#ifndef MONITOR_WATCH_H
#define MONITOR_WATCH_H

#include <stdbool.h>
#include <stdint.h>

/* monitor_watch() for [start, end), given the descriptors from uffd_open() and maps_open(). */
bool watch_mappings(int uffd, int maps, uintptr_t start, uintptr_t end);

#endif
