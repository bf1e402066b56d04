/* Forcing one schedule through the library's weak points. */
#ifndef STRESS_SCRIPT_H
#define STRESS_SCRIPT_H

#include "support/harness.h"

/* The next time that this thread reaches @point, another runs all of @meanwhile before it goes on. */
void script_at(const char *point, void (*meanwhile)(void));

/* Check that every script_at() of this thread has happened. */
void script_done(void);

/* Forget those that have not. Returns whether there was any. */
bool script_cancel(void);

/* The next thread but this one to reach @point waits at @stop, which must be static. */
void script_hold(const char *point, struct stop *stop);

#endif
