/*
 * Read sections use liburcu's bp flavour, because the host's threads are not ours to register.
 *
 * After a fork, liburcu's locks and list of readers are those of threads that no longer exist, and its fork handlers
 * deadlock if the host installs them too. So a child never enters liburcu: all its sections are SRCU sections.
 */
#include "rcu/read.h"

#include <stdint.h>
#include <urcu/urcu-bp.h>

#include "base/compiler.h"
#include "base/fork.h"
#include "base/sanitizer.h"

FORK_WIPED(bool, use_liburcu); /* set at load, so false in a child */

static THREAD_LOCAL struct {
    unsigned depth;
    uint32_t srcu_process; /* the fork_id() of the process in which @srcu was opened, or 0 if it is not open */
    struct srcu_reader srcu;
} self;

/* TSan does not see into liburcu. Every section's end is released here, and acquired after a grace period. */
static char grace_token;

__attribute__((constructor(102))) static void enable_liburcu(void)
{
    *use_liburcu = true;
}

void read_enter(void)
{
    if (likely(*use_liburcu)) {
        urcu_bp_read_lock();
    } else if (self.srcu_process != fork_id()) {
        self.srcu = srcu_read_lock();
        self.srcu_process = fork_id();
    }
    self.depth++;
}

void read_leave(void)
{
    self.depth--;
    tsan_release_external(&grace_token);
    if (likely(*use_liburcu)) {
        urcu_bp_read_unlock();
    } else if (self.depth == 0) {
        if (self.srcu_process == fork_id())
            srcu_read_unlock(self.srcu);
        self.srcu_process = 0;
    }
}

bool read_inside(void)
{
    return self.depth != 0;
}

void read_synchronize(void)
{
    /* SRCU first. If this thread has preempted a writer, waiting for it here is far shorter than liburcu's 10 ms. */
    srcu_synchronize();
    if (*use_liburcu)
        urcu_bp_synchronize_rcu();
    tsan_acquire_external(&grace_token);
}
