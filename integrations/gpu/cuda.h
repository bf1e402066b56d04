/* Asking NVIDIA's driver about an address, without its headers and without loading it. */
#ifndef GPU_CUDA_H
#define GPU_CUDA_H

#include "gpu/allocation.h"

/* Look for the driver among the loaded libraries. Every call is slow until one finds it; later calls cost nothing. */
void cuda_connect(void);

/* Whether @addr is GPU memory; if so, fills @allocation. Always false until cuda_connect() has found the driver. */
bool cuda_find_allocation(const void *addr, struct gpu_allocation *allocation);

#endif
