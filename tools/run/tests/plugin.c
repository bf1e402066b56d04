/* A library whose initialised data is a buffer, which dlclose() takes away. */
#include "ways.h"

char plugin_data[BUFFER_BYTES] = {1};
