/* Asking NVIDIA's driver about an address, without its headers and without loading it. */
#ifndef GPU_CUDA_H
#define GPU_CUDA_H

#include "gpu/allocation.h"

/* Find the allocation that holds @addr. False for any other memory, or if the program has not loaded the driver. */
bool cuda_find_allocation(const void *addr, struct gpu_allocation *allocation);

#endif
