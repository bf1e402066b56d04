/* Forcing one schedule through the library's weak points. */
#ifndef STRESS_SCRIPT_H
#define STRESS_SCRIPT_H

#include "support/harness.h"

/* The next time that this thread reaches @point, it waits there while another thread runs @meanwhile to its end. */
void script_at(const char *point, void (*meanwhile)(void));

/* Check that this thread has reached the point of each of its script_at() calls. */
void script_done(void);

/* Forget the points that this thread has not reached. Returns whether there were any. */
bool script_cancel(void);

/* The next other thread that reaches @point waits at @stop, which must be static. */
void script_hold(const char *point, struct stop *stop);

#endif
