/*
 * The calls that do not say which addresses lose their pages: truncation, MADV_REMOVE and shmdt.
 *
 * Each function reads the list of mappings, and calls @listener for those that are concerned, or for all memory if the
 * list cannot be read. They are as safe inside an allocator as the listener.
 */
#ifndef MONITOR_HOOKS_FILES_H
#define MONITOR_HOOKS_FILES_H

#include "monitor/hooks_shared.h"

/* Every mapping of the file with this inode number, or of any file for ANY_FILE. */
void hooks_lose_file(monitor_listener *listener, uint64_t inode);

/* Every mapping of each file that is mapped somewhere in [first, last]. */
void hooks_lose_files_at(monitor_listener *listener, uintptr_t first, uintptr_t last);

/* What is left of the System V segment that was attached at @addr. */
void hooks_lose_segment(monitor_listener *listener, uintptr_t addr);

#endif
