#include "rcu/two_phase.h"

#include <ck_pr.h>
#include <stdbool.h>

#include "base/clock.h"

enum { SPINS = 200, SHORT_SLEEPS = 20 };

static void wait_a_little(unsigned tries)
{
    if (tries < SPINS)
        ck_pr_stall();
    else
        clock_sleep(tries < SPINS + SHORT_SLEEPS ? 20 * MICROSECOND : MILLISECOND);
}

void two_phase_wait_until(struct two_phase *gate, int64_t deadline)
{
    bool drained[2] = {false, false};

    for (unsigned tries = 0;; tries++) {
        unsigned phase = atomic_load_explicit(&gate->phase, memory_order_relaxed);
        bool empty[2];

        for (unsigned i = 0; i < 2; i++) {
            /* Pairs with two_phase_enter() and two_phase_leave(). */
            empty[i] = atomic_load_explicit(&gate->inside[i], memory_order_seq_cst) == 0;
            drained[i] |= empty[i];
        }
        if ((drained[0] && drained[1]) || (tries >= SPINS && clock_now() > deadline))
            return;
        if (empty[!phase])
            atomic_compare_exchange_strong_explicit(&gate->phase, &phase, !phase, memory_order_relaxed,
                                                    memory_order_relaxed);
        wait_a_little(tries);
    }
}

void two_phase_reset(struct two_phase *gate)
{
    for (unsigned i = 0; i < 2; i++)
        atomic_store_explicit(&gate->inside[i], 0, memory_order_relaxed);
}
