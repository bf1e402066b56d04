/* What the files of the kernel monitor share among themselves. */
#ifndef MONITOR_STATE_H
#define MONITOR_STATE_H

#include "monitor/descriptor.h"
#include "monitor/monitor.h"

#pragma GCC visibility push(hidden)
/* The caches' listener. It is set once, and a child of fork keeps it, since the hooks go on calling it there. */
extern monitor_listener *monitor_deliver;

/* The copy of the userfaultfd that the program's threads use. */
extern struct descriptor monitor_uffd;

/* The descriptor for maps_query(). It is closed if the kernel answers no queries. */
extern struct descriptor monitor_maps;
#pragma GCC visibility pop

/* Start the thread that reads the events of @uffd. Returns 0 or a negative errno. */
int monitor_thread_start(int uffd);

/* Afterwards nothing is watched, and the thread and its copy of the userfaultfd have gone. */
void monitor_thread_stop(void);

#endif
