/*
 * What each stack must be told, so that it gives up its own cache and memory hooks and takes ours.
 *
 * @libraries is the directory of our libraries. Each function returns whether its stack will get our cache. If our
 * library for that stack was not built, the function warns and leaves the stack's own cache on. Open MPI differs; see
 * serve_openmpi() in stacks.c.
 */
#ifndef RUN_STACKS_H
#define RUN_STACKS_H

#include <stdbool.h>

bool serve_ucx(const char *libraries);
bool serve_libfabric(const char *libraries);
bool serve_openmpi(const char *libraries);
bool serve_verbs(const char *libraries);

/* Call it last, so that the hooks come first in LD_PRELOAD. */
void preload_hooks(const char *libraries);

#endif
