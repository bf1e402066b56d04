/* Shared counters that order nothing, such as statistics. */
#ifndef BASE_COUNT_H
#define BASE_COUNT_H

#include <stdatomic.h>
#include <stdint.h>

static inline uint64_t count_of(const _Atomic uint64_t *count)
{
    return atomic_load_explicit(count, memory_order_relaxed);
}

static inline void count_up(_Atomic uint64_t *count, uint64_t amount)
{
    atomic_fetch_add_explicit(count, amount, memory_order_relaxed);
}

/* Make *@count at least @value. */
static inline void count_raise_to(_Atomic uint64_t *count, uint64_t value)
{
    for (uint64_t seen = count_of(count); seen < value;)
        if (atomic_compare_exchange_weak_explicit(count, &seen, value, memory_order_relaxed, memory_order_relaxed))
            return;
}

#endif
