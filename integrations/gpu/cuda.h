/* Asking NVIDIA's driver about an address, without its headers and without loading it. */
#ifndef GPU_CUDA_H
#define GPU_CUDA_H

#include "gpu/allocation.h"

/* Look for the driver among the libraries that are loaded. This is slow each time that it finds none. */
void cuda_connect(void);

/* Whether @addr is a GPU's memory, and then its allocation. Always false until cuda_connect() has found the driver. */
bool cuda_find_allocation(const void *addr, struct gpu_allocation *allocation);

#endif
