/*
 * Ordinary readers use liburcu's bp flavour, because the host's threads are not ours to register.
 *
 * After a fork, liburcu's locks and list of readers are those of threads that no longer exist, and its fork handlers
 * deadlock if the host installs them too. So a child never enters liburcu: all its readers are guests.
 */
#include "rcu/read.h"

#include <stdint.h>
#include <urcu/urcu-bp.h>

#include "base/compiler.h"
#include "base/fork.h"
#include "base/sanitizer.h"

/* Guests spread over a few gates, so that threads that free memory at once rarely share a line. */
enum { GATE_BITS = 3 };

struct readers {
    bool use_liburcu; /* set at load, so false in a child */
    struct {
        _Alignas(CACHE_LINE) struct two_phase gate;
    } guests[1 << GATE_BITS];
};

FORK_WIPED(struct readers, readers);

static THREAD_LOCAL struct {
    unsigned depth;
    uint32_t guest_in; /* the fork_id() of the process in which the open section became a guest, else 0 */
    struct srcu_reader guest;
} self;

/* TSan does not see into liburcu. Every section's end is released here, and acquired after a grace period. */
static char grace_token;

__attribute__((constructor(102))) static void trust_liburcu(void)
{
    readers->use_liburcu = true;
}

struct srcu_reader srcu_read_lock(void)
{
    const uint64_t hash = (uintptr_t)&self * UINT64_C(0x9e3779b97f4a7c15);
    struct two_phase *const gate = &readers->guests[hash >> (64 - GATE_BITS)].gate;

    return (struct srcu_reader){gate, two_phase_enter(gate)};
}

void read_enter(void)
{
    if (likely(readers->use_liburcu)) {
        urcu_bp_read_lock();
    } else if (self.guest_in != fork_id()) {
        self.guest = srcu_read_lock();
        self.guest_in = fork_id();
    }
    self.depth++;
}

void read_leave(void)
{
    self.depth--;
    if (likely(readers->use_liburcu)) {
        TSAN_RELEASE(&grace_token);
        urcu_bp_read_unlock();
    } else if (self.depth == 0) {
        if (self.guest_in == fork_id())
            srcu_read_unlock(self.guest);
        self.guest_in = 0;
    }
}

bool read_inside(void)
{
    return self.depth != 0;
}

void srcu_synchronize(void)
{
    for (size_t i = 0; i < ARRAY_SIZE(readers->guests); i++)
        two_phase_wait(&readers->guests[i].gate);
}

void read_synchronize(void)
{
    /* Guests first. If this thread has preempted a writer, waiting for it here is far shorter than liburcu's 10 ms. */
    srcu_synchronize();
    if (readers->use_liburcu) {
        urcu_bp_synchronize_rcu();
        TSAN_ACQUIRE(&grace_token);
    }
}
