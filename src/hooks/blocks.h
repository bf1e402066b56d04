/* The switch of the wrapper of free. */
#ifndef HOOKS_BLOCKS_H
#define HOOKS_BLOCKS_H

#include <stdbool.h>

/* Have free consult the monitor, or only pass its call on. False if the size of a block that is freed cannot be had. */
bool watch_frees(bool on);

#endif
