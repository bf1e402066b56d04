/* The PINCACHE_* variables, as far as the component needs them. The library reads them too, and checks them. */
#ifndef OPENMPI_SETTINGS_H
#define OPENMPI_SETTINGS_H

#include <stdbool.h>

/* pincache-mpirun copies each PINCACHE_X to OMPI_PINCACHE_X, which mpirun passes to other nodes. Copy them back. */
void settings_adopt(void);

/* Whether pincache-run loaded the component. It turns Open MPI's memory hooks off, and serves UCX and libfabric too. */
bool settings_under_pincache_run(void);

bool settings_limit_regions(void);
bool settings_want_stats(void);
bool settings_want_warnings(void);

#endif
