/*
 * The rcache component that Open MPI loads. Transports ask for their cache by the name "grdma", so it needs that name.
 *
 * Open MPI 4.1 loads the first mca_rcache_grdma.so on its component path, which is ours. Open MPI 5.0 has grdma built
 * in, and loads no second component of that name. There pincache-mpirun excludes the built-in one, and ours is loaded
 * as "pincache" and calls itself "grdma" while it is open. In both versions, a rank that cannot load ours has no grdma
 * at all, so it cannot fall back on the stock cache unnoticed.
 */
#include <stdio.h>
#include <unistd.h>

#include "module.h"
#include "settings.h"

#include <opal/util/proc.h>

#if OPAL_MAJOR_VERSION == 4
#define COMPONENT mca_rcache_grdma_component
#define FILE_NAME "grdma"
#else
#define COMPONENT mca_rcache_pincache_component
#define FILE_NAME "pincache"
#endif

__attribute__((visibility("default"))) extern mca_rcache_base_component_t COMPONENT;

static opal_vpid_t rank = OPAL_VPID_INVALID;
static char owner[32];
static bool asked_for_a_cache;

static void set_name(const char *name)
{
    snprintf(COMPONENT.rcache_version.mca_component_name, sizeof(COMPONENT.rcache_version.mca_component_name), "%s",
             name);
}

/* ompi_info shows this parameter, which is how pincache-mpirun knows that Open MPI can load the component. */
static int register_parameters(void)
{
    static char *version;

    /* Configure options such as --enable-debug and --with-cuda change these structs, even in the same version. */
    if (OBJ_CLASS(mca_rcache_base_registration_t)->cls_sizeof != sizeof(mca_rcache_base_registration_t) ||
        OBJ_CLASS(opal_mutex_t)->cls_sizeof != sizeof(opal_mutex_t)) {
        fprintf(stderr, "pincache: the component was built for an Open MPI that is configured otherwise; rebuild it\n");
        return OPAL_ERR_NOT_AVAILABLE;
    }
    version = (char *)COMPONENT_VERSION;
    const int index = mca_base_component_var_register(&COMPONENT.rcache_version, "pincache_version",
                                                      "The version of pincache, which replaces grdma",
                                                      MCA_BASE_VAR_TYPE_STRING, NULL, 0, MCA_BASE_VAR_FLAG_DEFAULT_ONLY,
                                                      OPAL_INFO_LVL_1, MCA_BASE_VAR_SCOPE_CONSTANT, &version);
    return index < 0 ? index : OPAL_SUCCESS;
}

static int open_component(void)
{
    rank = OPAL_PROC_MY_NAME.vpid;
    if (rank == OPAL_VPID_INVALID)
        snprintf(owner, sizeof(owner), "process %d", (int)getpid());
    else
        snprintf(owner, sizeof(owner), "rank %u", (unsigned)rank);
    settings_adopt();
    set_name("grdma");
    return OPAL_SUCCESS;
}

/* A transport may ask for a cache at any time, so we know that none was used only when the job ends. */
static void say_if_unused(void)
{
    if (!asked_for_a_cache)
        fprintf(stderr,
                "pincache: not used by %s: its transport does not use Open MPI's registration cache (UCX, the MTLs, "
                "TCP and plain shared memory do not); for UCX and libfabric, run \"mpirun pincache-run PROGRAM\"; or "
                "choose a transport that does, such as --mca pml ob1 --mca btl self,ofi --mca btl_ofi_mode 2\n",
                owner);
    else if (!modules_were_used())
        fprintf(stderr,
                "pincache: not used by %s: it registered no memory; its messages were small, or went by a transport "
                "that does not use Open MPI's registration cache, such as UCX or shared memory; for UCX and libfabric, "
                "run \"mpirun pincache-run PROGRAM\"\n",
                owner);
}

static int close_component(void)
{
    /* A job may have thousands of ranks, so only rank 0 warns, unless every rank is asked for its statistics. */
    const bool speaks = settings_want_stats() || (rank == 0 && settings_want_warnings());

    if (rank != OPAL_VPID_INVALID && speaks && !settings_under_pincache_run())
        say_if_unused();
    set_name(FILE_NAME);
    return OPAL_SUCCESS;
}

static mca_rcache_base_module_t *create(mca_rcache_base_resources_t *resources)
{
    asked_for_a_cache = true;
    return module_create(&COMPONENT, owner, resources);
}

mca_rcache_base_component_t COMPONENT = {
    .rcache_version =
        {
            MCA_RCACHE_BASE_VERSION_3_0_0,
            .mca_component_name = FILE_NAME,
            MCA_BASE_MAKE_VERSION(component, OPAL_MAJOR_VERSION, OPAL_MINOR_VERSION, OPAL_RELEASE_VERSION),
            .mca_open_component = open_component,
            .mca_close_component = close_component,
            .mca_register_component_params = register_parameters,
        },
    .rcache_init = create,
};
