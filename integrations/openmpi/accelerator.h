/* Which memory is a GPU's. A transport gives its cache at most a flag, never an allocation's id, so we ask for that. */
#ifndef OPENMPI_ACCELERATOR_H
#define OPENMPI_ACCELERATOR_H

#include "gpu/allocation.h"

/* MCA_RCACHE_FLAGS_CUDA_GPU_MEM in 4.1, and MCA_RCACHE_FLAGS_ACCELERATOR_MEM in 5.0. */
enum { RCACHE_FLAG_GPU = 8 };

/* Look for a GPU's driver. Call it when a module is created, and whenever a request has RCACHE_FLAG_GPU. */
void accelerator_connect(void);

/* Whether @addr is a GPU's memory, and then its allocation. */
bool accelerator_find_allocation(const void *addr, struct gpu_allocation *allocation);

#endif
