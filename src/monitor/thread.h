/*
 * The monitor's thread, which reads the kernel's events and passes them on.
 *
 * Its descriptor table is its own and holds only the userfaultfd, so it goes on reading whatever the program closes.
 */
#ifndef MONITOR_THREAD_H
#define MONITOR_THREAD_H

#include <pthread.h>

#include "monitor/state.h"

struct monitor_thread {
    pthread_t handle;
    struct monitor_state *state;
    int uffd;
    char *doorbell;    /* a watched page, whose unmapping tells the thread to stop */
    _Atomic int error; /* of its start, or positive until that is known */
    _Atomic bool stopping;
};

/* Returns 0 or a negative errno. */
int monitor_thread_start(struct monitor_thread *thread, struct monitor_state *state, int uffd);

/* Afterwards nothing is watched, and the thread and its copy of the userfaultfd have gone. */
void monitor_thread_stop(struct monitor_thread *thread);

#endif
