/* An rcache module, Open MPI's interface to one cache, on pincache. A transport creates one for each of its devices. */
#ifndef OPENMPI_MODULE_H
#define OPENMPI_MODULE_H

#include "openmpi.h"

/* @owner, such as "rank 3", begins the cache's name and its messages. NULL, after a message, on failure. */
mca_rcache_base_module_t *module_create(mca_rcache_base_component_t *component, const char *owner,
                                        const mca_rcache_base_resources_t *resources);

/* Whether any module of this process has been asked to register memory. */
bool modules_were_used(void);

#endif
