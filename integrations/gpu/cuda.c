#include "gpu/cuda.h"

#include <dlfcn.h>
#include <stdatomic.h>

/* The values of CUpointer_attribute and CUmemorytype. */
enum { MEMORY_TYPE = 2, BUFFER_ID = 7, IS_MANAGED = 8, RANGE_START_ADDR = 11, RANGE_SIZE = 12 };
enum { MEMORYTYPE_DEVICE = 2 };

/* cuPointerGetAttributes() needs no current context. For an address that it does not know, it gives zeros. */
typedef int get_attributes_fn(unsigned count, const int *attributes, void **values, unsigned long long address);

static get_attributes_fn *find_driver(void)
{
    static _Atomic(get_attributes_fn *) found;
    /* Pairs with the store below, which follows the loading of the driver's code. */
    get_attributes_fn *call = atomic_load_explicit(&found, memory_order_acquire);

    if (call)
        return call;
    /* The handle is never closed, so the driver stays loaded. */
    void *const driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    call = driver ? (get_attributes_fn *)dlsym(driver, "cuPointerGetAttributes") : NULL;
    atomic_store_explicit(&found, call, memory_order_release);
    return call;
}

bool cuda_find_allocation(const void *addr, struct gpu_allocation *allocation)
{
    static const int attributes[] = {MEMORY_TYPE, IS_MANAGED, BUFFER_ID, RANGE_START_ADDR, RANGE_SIZE};
    get_attributes_fn *const get_attributes = find_driver();
    unsigned type = 0, managed = 0;
    unsigned long long id = 0, base = 0;
    size_t length = 0;
    void *values[] = {&type, &managed, &id, &base, &length};

    if (!get_attributes || get_attributes(sizeof(values) / sizeof(values[0]), attributes, values, (uintptr_t)addr))
        return false;
    *allocation = (struct gpu_allocation){(void *)(uintptr_t)base, length, id + 1};
    /* Managed memory changes its pages within one allocation. */
    return type == MEMORYTYPE_DEVICE && !managed;
}
