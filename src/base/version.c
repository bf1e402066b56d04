#include <pincache/pincache.h>

const char *pincache_version(void)
{
    return PINCACHE_VERSION_STRING;
}
