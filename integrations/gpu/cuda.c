#include "gpu/cuda.h"

#include <dlfcn.h>
#include <stdatomic.h>

/* The values of CUpointer_attribute and CUmemorytype. */
enum { MEMORY_TYPE = 2, BUFFER_ID = 7, IS_MANAGED = 8, RANGE_START_ADDR = 11, RANGE_SIZE = 12 };
enum { MEMORYTYPE_DEVICE = 2 };

/* cuPointerGetAttributes(). For an address that it does not know, it gives zeros and no error. */
typedef int get_attributes_fn(unsigned count, const int *attributes, void **values, unsigned long long address);

static _Atomic(get_attributes_fn *) driver_call;

void cuda_connect(void)
{
    if (atomic_load_explicit(&driver_call, memory_order_relaxed))
        return;
    /* The handle is never closed, so the driver stays loaded. */
    void *const driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);

    /* Pairs with cuda_find_allocation(), which must see the driver as loaded. */
    if (driver)
        atomic_store_explicit(&driver_call, (get_attributes_fn *)dlsym(driver, "cuPointerGetAttributes"),
                              memory_order_release);
}

static uint64_t id_at(get_attributes_fn *get_attributes, unsigned long long address)
{
    unsigned long long id = 0;

    return get_attributes(1, (const int[]){BUFFER_ID}, (void *[]){&id}, address) ? 0 : id;
}

bool cuda_find_allocation(const void *addr, struct gpu_allocation *allocation)
{
    static const int attributes[] = {MEMORY_TYPE, IS_MANAGED, RANGE_START_ADDR, RANGE_SIZE};
    /* Pairs with cuda_connect(). */
    get_attributes_fn *const get_attributes = atomic_load_explicit(&driver_call, memory_order_acquire);
    unsigned type = 0, managed = 0;
    unsigned long long base = 0;
    size_t length = 0;

    if (!get_attributes ||
        get_attributes(4, attributes, (void *[]){&type, &managed, &base, &length}, (uintptr_t)addr) ||
        type != MEMORYTYPE_DEVICE)
        return false;
    /*
     * Two kinds of memory get no id. Managed memory changes its pages and keeps its id. A range from
     * cuMemAddressReserve() may hold several allocations, which shows as different ids at its two ends.
     */
    const uint64_t id = managed ? 0 : id_at(get_attributes, base);

    *allocation = (struct gpu_allocation){(void *)(uintptr_t)base, length, 0};
    if (id == id_at(get_attributes, base + length - 1))
        allocation->id = id;
    return true;
}
