/* Recognizing GPU memory. A transport passes its cache at most a flag, so we look up the allocation ourselves. */
#ifndef OPENMPI_ACCELERATOR_H
#define OPENMPI_ACCELERATOR_H

#include "gpu/allocation.h"

/* MCA_RCACHE_FLAGS_CUDA_GPU_MEM in 4.1, and MCA_RCACHE_FLAGS_ACCELERATOR_MEM in 5.0. */
enum { RCACHE_FLAG_GPU = 8 };

/* Look for a GPU's driver. Call it when a module is created, and whenever a request has RCACHE_FLAG_GPU. */
void accelerator_connect(void);

/* Whether @addr is GPU memory; if so, fills @allocation. */
bool accelerator_find_allocation(const void *addr, struct gpu_allocation *allocation);

#endif
