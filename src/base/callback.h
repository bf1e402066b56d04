/* A per-thread stack of the user's callbacks that are running, so that a call that would wait for itself can refuse. */
#ifndef BASE_CALLBACK_H
#define BASE_CALLBACK_H

#include <stdbool.h>
#include <stddef.h>

#include "base/compiler.h"

struct callback {
    const void *owner;
    const struct callback *outer;
};

extern THREAD_LOCAL const struct callback *callback_innermost;

/* @frame lives on the caller's stack until callback_leave(). */
static inline void callback_enter(struct callback *frame, const void *owner)
{
    *frame = (struct callback){owner, callback_innermost};
    callback_innermost = frame;
}

static inline void callback_leave(const struct callback *frame)
{
    callback_innermost = frame->outer;
}

static inline bool callback_inside_any(void)
{
    return callback_innermost != NULL;
}

/* Whether @frame, or a frame outside it, is a callback of @owner. */
static inline bool callback_list_has(const struct callback *frame, const void *owner)
{
    while (frame && frame->owner != owner)
        frame = frame->outer;
    return frame != NULL;
}

unsigned callback_depth(void);

/* Whether waiting for a grace period, or for the callbacks of @owner, would be waiting for this thread. */
bool callback_would_deadlock(const void *owner);

#endif
