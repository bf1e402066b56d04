#include "base/callback.h"

#include <pincache/pincache.h>

#include "rcu/read.h"

THREAD_LOCAL const struct callback *callback_innermost;

bool pincache_in_callback(void)
{
    return callback_inside_any();
}

unsigned callback_depth(void)
{
    unsigned depth = 0;

    for (const struct callback *frame = callback_innermost; frame; frame = frame->outer)
        depth++;
    return depth;
}

bool callback_would_deadlock(const void *owner)
{
    return callback_list_has(callback_innermost, owner) || read_inside();
}
