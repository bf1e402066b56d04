/* One allocation of a GPU's memory. No monitor sees it freed, so its id tells it from the next at the same address. */
#ifndef GPU_ALLOCATION_H
#define GPU_ALLOCATION_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct gpu_allocation {
    void *base;
    size_t length;
    uint64_t id; /* 0 if the driver gives none */
};

/* Whether a region for the whole of @allocation, tagged with its id, can serve [addr, addr + length). */
static inline bool gpu_allocation_serves(const struct gpu_allocation *allocation, const void *addr, size_t length)
{
    const uintptr_t offset = (uintptr_t)addr - (uintptr_t)allocation->base;

    return allocation->id && length && offset < allocation->length && length <= allocation->length - offset;
}

#endif
