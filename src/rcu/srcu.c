#include "rcu/srcu.h"

#include "base/compiler.h"
#include "base/fork.h"

/* Threads spread over a few counters, so that two readers rarely write the same cache line. */
enum { SHARD_BITS = 3 };

struct domain {
    struct {
        _Alignas(CACHE_LINE) struct two_phase counter;
    } shards[1 << SHARD_BITS];
};

FORK_WIPED(struct domain, domain);

struct srcu_reader srcu_read_lock(void)
{
    static THREAD_LOCAL char thread; /* its address tells the threads apart */
    const uint64_t hash = (uintptr_t)&thread * GOLDEN_RATIO;
    struct two_phase *const counter = &domain->shards[hash >> (64 - SHARD_BITS)].counter;

    return (struct srcu_reader){counter, two_phase_enter(counter)};
}

void srcu_synchronize(void)
{
    for (size_t i = 0; i < ARRAY_SIZE(domain->shards); i++)
        two_phase_wait(&domain->shards[i].counter);
}
