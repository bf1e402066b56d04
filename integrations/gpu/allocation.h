/* One allocation of a GPU's memory. No monitor sees it freed, so its id tells it from the next at the same address. */
#ifndef GPU_ALLOCATION_H
#define GPU_ALLOCATION_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct gpu_allocation {
    void *base;
    size_t length;
    uint64_t tag; /* the driver's id plus one, as an id may be 0 and a tag may not */
};

/* Whether [addr, addr + length) is not empty and lies inside @allocation. */
static inline bool gpu_allocation_holds(const struct gpu_allocation *allocation, const void *addr, size_t length)
{
    const uintptr_t offset = (uintptr_t)addr - (uintptr_t)allocation->base;

    return length && offset < allocation->length && length <= allocation->length - offset;
}

#endif
