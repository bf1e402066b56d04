#include "accelerator.h"

#include "openmpi.h"

#if OPAL_MAJOR_VERSION == 4
/* Open MPI 4.1 supports only CUDA, and its calls for that exist only if it was built with CUDA. So ask the driver. */
#include "gpu/cuda.h"

_Static_assert((int)MCA_RCACHE_FLAGS_CUDA_GPU_MEM == RCACHE_FLAG_GPU, "the flags have changed");

void accelerator_connect(void)
{
    cuda_connect();
}

bool accelerator_find_allocation(const void *addr, struct gpu_allocation *allocation)
{
    return cuda_find_allocation(addr, allocation);
}
#else
#include <opal/mca/accelerator/accelerator.h>

_Static_assert((int)MCA_RCACHE_FLAGS_ACCELERATOR_MEM == RCACHE_FLAG_GPU, "the flags have changed");

void accelerator_connect(void)
{
    /* MPI_Init has chosen the accelerator. */
}

bool accelerator_find_allocation(const void *addr, struct gpu_allocation *allocation)
{
    int device = MCA_ACCELERATOR_NO_DEVICE_ID;
    uint64_t flags = 0;

    if (!opal_accelerator.check_addr || opal_accelerator.check_addr(addr, &device, &flags) <= 0)
        return false;
    /* Unified memory gets no id, because its pages change while the allocation lives. */
    *allocation = (struct gpu_allocation){0};
    if (flags & MCA_ACCELERATOR_FLAGS_UNIFIED_MEMORY ||
        opal_accelerator.get_address_range(device, addr, &allocation->base, &allocation->length) != OPAL_SUCCESS ||
        opal_accelerator.get_buffer_id(device, addr, &allocation->id) != OPAL_SUCCESS)
        allocation->id = 0;
    return true;
}
#endif
