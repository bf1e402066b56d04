#include "base/wait.h"

#include <ck_pr.h>
#include <errno.h>
#include <sched.h>

#include "base/compiler.h"

enum { SPINS = 4, STALLS_IN_A_SPIN = 32, YIELDS = 8 };

bool wait_pause(struct wait *wait)
{
    const int saved_errno = errno;
    const int64_t now = clock_now();

    if (wait->pauses == 0)
        wait->start = now;
    const int64_t waited = now - wait->start;
    if (waited >= wait->limit)
        return false;

    if (wait->pauses < SPINS)
        for (unsigned i = 0; i < STALLS_IN_A_SPIN; i++)
            ck_pr_stall();
    else if (wait->pauses < SPINS + YIELDS)
        sched_yield();
    else
        clock_sleep(MIN(waited / 8, MILLISECOND));
    wait->pauses += wait->pauses < SPINS + YIELDS;
    errno = saved_errno;
    return true;
}
