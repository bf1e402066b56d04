/* A stand-in for libcuda.so.1 in tests. It has cuPointerGetAttributes(), and allocations that are only addresses. */
#ifndef GPU_FAKE_CUDA_H
#define GPU_FAKE_CUDA_H

#include <stddef.h>
#include <stdint.h>

enum fake_cuda_kind {
    FAKE_CUDA_DEVICE,
    FAKE_CUDA_MANAGED,
    FAKE_CUDA_TWO_MAPPINGS, /* a reserved range, each half of which is an allocation of its own */
};

struct fake_cuda_allocation {
    void *base;
    size_t length;
    enum fake_cuda_kind kind;
    uint64_t id; /* never used again */
};

/* No other thread may call the driver during these two. */
void fake_cuda_allocate(void *base, size_t length, enum fake_cuda_kind kind);
void fake_cuda_free_all(void);

/* The allocation that holds @addr, or NULL. */
const struct fake_cuda_allocation *fake_cuda_find(const void *addr);

#endif
