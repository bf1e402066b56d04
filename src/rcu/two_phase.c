#include "rcu/two_phase.h"

bool two_phase_wait_for(struct two_phase *counter, int64_t limit)
{
    bool drained[2] = {false, false}; /* whether each count has been seen at zero */

    for (struct wait wait = wait_for(limit);;) {
        unsigned phase = atomic_load_explicit(&counter->phase, memory_order_relaxed);
        bool empty[2];

        for (unsigned i = 0; i < 2; i++) {
            /* Pairs with two_phase_enter() and two_phase_leave(). */
            empty[i] = atomic_load_explicit(&counter->inside[i], memory_order_seq_cst) == 0;
            drained[i] |= empty[i];
        }
        if (drained[0] && drained[1])
            return true;
        /* Send new threads to the empty count, unless another waiter has done so, and let the current one drain. */
        if (empty[!phase])
            atomic_compare_exchange_strong_explicit(&counter->phase, &phase, !phase, memory_order_relaxed,
                                                    memory_order_relaxed);
        if (!wait_pause(&wait))
            return false;
    }
}

void two_phase_reset(struct two_phase *counter)
{
    for (unsigned i = 0; i < 2; i++)
        atomic_store_explicit(&counter->inside[i], 0, memory_order_relaxed);
}
