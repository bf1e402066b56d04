/* Changing what a loaded library's symbols stand for. Each returns false if the system does not allow the write. */
#ifndef PRELOAD_REBIND_H
#define PRELOAD_REBIND_H

#include <stdbool.h>

/* Make the library that holds @inside call @target wherever it calls @name through its GOT. */
bool rebind_import(const void *inside, const char *name, const void *target);

/* Make later look-ups of the exported @function give @target. A NULL @function needs nothing done. */
bool rebind_export(const void *function, const void *target);

#endif
