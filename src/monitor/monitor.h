/*
 * The kernel monitor: one userfaultfd and one thread that report when watched memory loses its pages.
 *
 * It serves the process from first need until exit, and a mapping stays watched until it goes. A child of fork starts
 * without it.
 */
#ifndef MONITOR_MONITOR_H
#define MONITOR_MONITOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct monitor_failure {
    int error;        /* a negative errno */
    const char *step; /* what failed, for a message */
};

/*
 * Start the monitor unless it runs already; every caller passes the same @report.
 *
 * @report runs on the monitor's thread, which every unmapping thread waits for: it must not allocate, free, unmap or
 * take a lock.
 */
bool monitor_start(void (*report)(uintptr_t first, uintptr_t last), struct monitor_failure *failure);

/* The rest needs a monitor that was started in this process. */

/* Watch the mappings under these whole pages. False if any of them is not private and anonymous, or is refused. */
bool monitor_watch(uintptr_t addr, size_t length);

/*
 * Whether every unmap that began before this call has been reported. If so, the reports' effects are visible.
 * One system call; never blocks; keeps errno.
 */
bool monitor_quiet(void);

/* Wait, briefly, for the reports of unmaps that have already returned. One load if there are none. */
void monitor_settle(void);

/* Zero it, and call monitor_await() each time that monitor_quiet() is false. That yields, or says to give up. */
struct patience {
    int64_t deadline;
    unsigned tries;
};

bool monitor_await(struct patience *patience);

#endif
