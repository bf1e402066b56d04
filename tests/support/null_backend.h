/* Backend callbacks that do nothing, for programs that cannot use the recorder. */
#ifndef TESTS_NULL_BACKEND_H
#define TESTS_NULL_BACKEND_H

#include <pincache/pincache.h>

static inline int pin_nothing(void *context, struct pincache_region *region)
{
    (void)context, (void)region;
    return 0;
}

static inline int unpin_nothing(void *context, const struct pincache_region *region)
{
    (void)context, (void)region;
    return 0;
}

#endif
