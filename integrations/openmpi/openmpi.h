/* Open MPI's internal headers, for the versions whose registration cache the component can replace. */
#ifndef OPENMPI_OPENMPI_H
#define OPENMPI_OPENMPI_H

#include <opal_config.h>

#if !(OPAL_MAJOR_VERSION == 4 && OPAL_MINOR_VERSION == 1) && !(OPAL_MAJOR_VERSION == 5 && OPAL_MINOR_VERSION == 0)
#error "pincache supports Open MPI 4.1 and 5.0"
#endif

/*
 * Open MPI 5.0's installed headers include two threading headers that it does not install, so we stand in for those.
 * We depend only on the size of a mutex, which the component checks when it is loaded. The functions are declared only
 * because Open MPI's inline functions mention them; nothing calls them.
 */
#ifdef MCA_threads_mutex_base_include_HEADER
#if !__has_include(MCA_threads_mutex_base_include_HEADER)
#include <pthread.h>
#undef MCA_threads_mutex_base_include_HEADER
#define MCA_threads_mutex_base_include_HEADER <pthread.h>
#undef MCA_threads_base_include_HEADER
#define MCA_threads_base_include_HEADER <pthread.h>
typedef pthread_mutex_t opal_thread_internal_mutex_t;
typedef pthread_cond_t opal_thread_internal_cond_t;
int opal_thread_internal_mutex_trylock(pthread_mutex_t *mutex);
void opal_thread_internal_mutex_lock(pthread_mutex_t *mutex);
void opal_thread_internal_mutex_unlock(pthread_mutex_t *mutex);

static inline void opal_thread_yield(void)
{
    sched_yield();
}
#endif
#endif

#include <opal/mca/rcache/base/base.h>
#include <opal/runtime/opal_params.h>

#endif
