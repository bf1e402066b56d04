/* The one symbol through which the library finds the hooks. */
#include "hooks/next.h"
#include "hooks/notify.h"

static unsigned take_wrappers_reached(void)
{
    const unsigned reached = wrappers_reached;

    wrappers_reached = 0;
    return reached;
}

/* It is constant, so it does no harm if the linker copies it into a program. */
EXPORTED const struct hooks_shared HOOKS_SHARED = {
    .validating = &validating_listener,
    .monitor = &current_monitor,
    .pages = page_states,
    .wrappers_reached = take_wrappers_reached,
    .watch_frees = watch_frees,
};
