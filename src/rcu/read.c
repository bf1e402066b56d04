/*
 * Read sections use liburcu's bp flavour, which registers threads by itself: the host program's threads are not ours to
 * register.
 *
 * In the child of a fork, liburcu's locks and list of readers still belong to the parent's threads. Its fork handlers
 * would mend that, but deadlock if the host installs them too. So a child never calls liburcu, and read_enter() opens
 * an SRCU section there.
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
    uint32_t srcu_process;   /* the fork_id() of the process in which @srcu was opened, or 0 if it is not open */
    struct srcu_reader srcu; /* in a child: one section for all the nested ones */
} self;

/* TSan cannot see into liburcu, so the end of each section releases this token, and each grace period acquires it. */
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
        /* A section that was opened before a fork is not counted in this process. */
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
    /*
     * SRCU first. If this thread has preempted a writer, it then waits for the writer in short pauses, and not in
     * liburcu's sleeps of 10 ms.
     */
    srcu_synchronize();
    if (*use_liburcu)
        urcu_bp_synchronize_rcu();
    tsan_acquire_external(&grace_token);
}
