#include "fake_cuda.h"

#include <stdlib.h>

enum { MAX_ALLOCATIONS = 8 };

/* The values of CUpointer_attribute, CUmemorytype and CUresult. */
enum { MEMORY_TYPE = 2, BUFFER_ID = 7, IS_MANAGED = 8, RANGE_START_ADDR = 11, RANGE_SIZE = 12 };
enum { MEMORYTYPE_DEVICE = 2, ERROR_INVALID_VALUE = 1 };

static struct fake_cuda_allocation allocations[MAX_ALLOCATIONS];
static size_t allocation_count;
static uint64_t last_id;

void fake_cuda_allocate(void *base, size_t length, enum fake_cuda_kind kind)
{
    if (allocation_count == MAX_ALLOCATIONS)
        abort();
    last_id += 2;
    allocations[allocation_count++] = (struct fake_cuda_allocation){base, length, kind, last_id};
}

void fake_cuda_free_all(void)
{
    allocation_count = 0;
}

const struct fake_cuda_allocation *fake_cuda_find(const void *addr)
{
    for (size_t i = 0; i < allocation_count; i++)
        if ((uintptr_t)addr - (uintptr_t)allocations[i].base < allocations[i].length)
            return &allocations[i];
    return NULL;
}

int cuPointerGetAttributes(unsigned count, const int *attributes, void **values, unsigned long long address);

int cuPointerGetAttributes(unsigned count, const int *attributes, void **values, unsigned long long address)
{
    const struct fake_cuda_allocation *const found = fake_cuda_find((const void *)(uintptr_t)address);
    struct fake_cuda_allocation at = found ? *found : (struct fake_cuda_allocation){0};

    if (at.kind == FAKE_CUDA_TWO_MAPPINGS && address >= (uintptr_t)at.base + at.length / 2)
        at.id++;
    for (unsigned i = 0; i < count; i++) {
        if (attributes[i] == MEMORY_TYPE)
            *(unsigned *)values[i] = found ? MEMORYTYPE_DEVICE : 0;
        else if (attributes[i] == IS_MANAGED)
            *(unsigned *)values[i] = at.kind == FAKE_CUDA_MANAGED;
        else if (attributes[i] == BUFFER_ID)
            *(unsigned long long *)values[i] = at.id;
        else if (attributes[i] == RANGE_START_ADDR)
            *(unsigned long long *)values[i] = (uintptr_t)at.base;
        else if (attributes[i] == RANGE_SIZE)
            *(size_t *)values[i] = at.length;
        else
            return ERROR_INVALID_VALUE;
    }
    return 0;
}
