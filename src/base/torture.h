/*
 * Where the stress program reaches into the library. Without -DPINCACHE_TORTURE all of it compiles to nothing.
 *
 * A weak point lies between two steps of a protocol, where a delay is most likely to show a fault. It may be inside
 * malloc or a signal handler, so the stress program's functions must be safe there.
 */
#ifndef BASE_TORTURE_H
#define BASE_TORTURE_H

#include <stdbool.h>

#ifdef PINCACHE_TORTURE
void torture_weak_point(const char *name);
bool torture_out_of_memory(void);
#define WEAK_POINT(name) torture_weak_point(name)
#define OUT_OF_MEMORY() torture_out_of_memory()
#else
#define WEAK_POINT(name) ((void)0)
#define OUT_OF_MEMORY() false
#endif

#endif
