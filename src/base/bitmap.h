/* A lock-free set of small numbers, handed out lowest first. */
#ifndef BASE_BITMAP_H
#define BASE_BITMAP_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define BITMAP_WORDS(bits) (((bits) + 63) / 64)

/* Take a free number, or return -1. */
static inline int bitmap_take(_Atomic uint64_t *map, size_t words)
{
    for (size_t i = 0; i < words; i++) {
        uint64_t word = atomic_load_explicit(&map[i], memory_order_relaxed);

        while (~word) {
            const int bit = __builtin_ctzll(~word);

            /* Pairs with bitmap_give(): the last owner is done with whatever the number names. */
            if (atomic_compare_exchange_weak_explicit(&map[i], &word, word | UINT64_C(1) << bit, memory_order_acquire,
                                                      memory_order_relaxed))
                return (int)i * 64 + bit;
        }
    }
    return -1;
}

/* Take exactly @number, if it is free. */
static inline bool bitmap_take_this(_Atomic uint64_t *map, unsigned number)
{
    const uint64_t bit = UINT64_C(1) << number % 64;

    /* Pairs with bitmap_give(), as above. */
    return !(atomic_fetch_or_explicit(&map[number / 64], bit, memory_order_acquire) & bit);
}

static inline void bitmap_give(_Atomic uint64_t *map, unsigned number)
{
    /* Pairs with bitmap_take(). */
    atomic_fetch_and_explicit(&map[number / 64], ~(UINT64_C(1) << number % 64), memory_order_release);
}

#endif
