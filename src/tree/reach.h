/*
 * Compare all NODE_SLOTS bounds of a node with an address: bit i of the result is bound[i] >= address.
 *
 * @bound is aligned to a cache line. The scalar, AVX2 and NEON versions give the same result.
 */
#ifndef TREE_REACH_H
#define TREE_REACH_H

#include "tree/node.h"

static inline unsigned reach_scalar(const uintptr_t *bound, uintptr_t address)
{
    unsigned mask = 0;

    for (unsigned i = 0; i < NODE_SLOTS; i++)
        mask |= (unsigned)(bound[i] >= address) << i;
    return mask;
}

#if defined(__x86_64__)
#include <immintrin.h>

#define REACH_VECTOR_TARGET __attribute__((target("avx2")))

static inline bool reach_vector_works(void)
{
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx2");
}

REACH_VECTOR_TARGET static inline unsigned reach_vector(const uintptr_t *bound, uintptr_t address)
{
    /* AVX2 only compares signed numbers. Flipping the top bits gives the unsigned order. */
    const __m256i top = _mm256_set1_epi64x(INT64_MIN);
    const __m256i wanted = _mm256_xor_si256(_mm256_set1_epi64x((long long)address), top);
    unsigned short_of = 0;

#pragma GCC unroll 4
    for (unsigned i = 0; i < NODE_SLOTS; i += 4) {
        const __m256i four = _mm256_xor_si256(_mm256_load_si256((const __m256i *)(bound + i)), top);

        short_of |= (unsigned)_mm256_movemask_pd(_mm256_castsi256_pd(_mm256_cmpgt_epi64(wanted, four))) << i;
    }
    return short_of ^ ((1U << NODE_SLOTS) - 1);
}

#elif defined(__aarch64__)
#include <arm_neon.h>

#define REACH_VECTOR_TARGET

static inline bool reach_vector_works(void)
{
    return true;
}

static inline uint16x4_t reach_four(const uintptr_t *bound, uint64x2_t wanted)
{
    return vmovn_u32(vcombine_u32(vmovn_u64(vcgeq_u64(vld1q_u64(bound), wanted)),
                                  vmovn_u64(vcgeq_u64(vld1q_u64(bound + 2), wanted))));
}

static inline unsigned reach_vector(const uintptr_t *bound, uintptr_t address)
{
    const uint64x2_t wanted = vdupq_n_u64(address);
    const uint16x8_t bits = {1, 2, 4, 8, 16, 32, 64, 128};
    unsigned mask = 0;

    for (unsigned i = 0; i < NODE_SLOTS; i += 8) {
        const uint16x8_t eight = vcombine_u16(reach_four(bound + i, wanted), reach_four(bound + i + 4, wanted));

        mask |= (unsigned)vaddvq_u16(vandq_u16(eight, bits)) << i;
    }
    return mask;
}

#else
#error "pincache supports x86-64 and arm64"
#endif

#endif
