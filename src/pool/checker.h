/*
 * Tells ASan or valgrind's memcheck, whichever runs in this process, which bytes of a pool the program may access.
 *
 * A segment that they watch is "checked". In it only the bytes that were asked for are accessible, and a redzone
 * follows each block where there is space for one. Memcheck is told that accessible bytes are defined, as it cannot see
 * a device write them.
 */
#ifndef POOL_CHECKER_H
#define POOL_CHECKER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define REDZONE ((size_t)64)

/* Whether to check the segment at @addr: a checker runs, and the CPU can read the segment, unlike device memory. */
bool checker_covers(uintptr_t addr);

void checker_allow(uintptr_t addr, size_t size);
void checker_forbid(uintptr_t addr, size_t size);

#endif
