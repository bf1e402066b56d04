#include "monitor/hooks.h"

#include <errno.h>
#include <pincache/pincache.h>

bool hooks_attach(monitor_listener *listener, struct monitor_failure *failure)
{
    (void)listener;
    *failure = (struct monitor_failure){-EOPNOTSUPP, "libpincache-hooks does not wrap free"};
    return false;
}

void hooks_detach(void)
{
}

int hooks_can_watch(uintptr_t first, uintptr_t last)
{
    (void)first;
    (void)last;
    return PINCACHE_UNCACHED_REFUSED;
}

void hooks_watch(uintptr_t first, uintptr_t last)
{
    (void)first;
    (void)last;
}

void hooks_unwatch(uintptr_t first, uintptr_t last)
{
    (void)first;
    (void)last;
}
