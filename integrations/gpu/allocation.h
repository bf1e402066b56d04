/* One allocation of GPU memory. No monitor sees it freed, so only its id tells it from a later one at its address. */
#ifndef GPU_ALLOCATION_H
#define GPU_ALLOCATION_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct gpu_allocation {
    void *base;
    size_t length;
    uint64_t id; /* 0 if there is no usable id, and then the allocation cannot be cached */
};

/* Whether a region for the whole of @allocation, tagged with its id, can serve [addr, addr + length). */
static inline bool gpu_allocation_serves(const struct gpu_allocation *allocation, const void *addr, size_t length)
{
    const uintptr_t offset = (uintptr_t)addr - (uintptr_t)allocation->base;

    return allocation->id && length && offset < allocation->length && length <= allocation->length - offset;
}

#endif
