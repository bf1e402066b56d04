#include "stacks.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/compiler.h"
#include "environment.h"

#define SYSTEM_LIBRARIES "/usr/lib/" MULTIARCH ":/usr/lib64"

static bool has_file(const char *directory, const char *file)
{
    return access(text("%s/%s", directory, file), R_OK) == 0;
}

/* The subdirectory of @libraries for the stack @name, or NULL if it lacks @file. Once installed, it has a prefix. */
static const char *find_part(const char *libraries, const char *name, const char *file)
{
    const char *const directory = text("%s/%s%s", libraries, INSTALLED ? "pincache-" : "", name);

    return has_file(directory, file) ? directory : NULL;
}

/* Put @file in front of the user's LD_PRELOAD, so that it also wraps a preloaded allocator or libibverbs. */
static bool preload(const char *libraries, const char *file)
{
    if (!has_file(libraries, file))
        return false;
    /* LD_PRELOAD cannot hold a path with a space. For such a directory, give it a bare file name to search for. */
    if (strchr(libraries, ' '))
        prepend("LD_LIBRARY_PATH", ":", libraries);
    prepend("LD_PRELOAD", ": ", strchr(libraries, ' ') ? file : text("%s/%s", libraries, file));
    /* gcc's ASan ends the program if any library is loaded ahead of its own. */
    append("ASAN_OPTIONS", ":, ", "verify_asan_link_order=0");
    return true;
}

void preload_hooks(const char *libraries)
{
    if (!preload(libraries, HOOKS_FILE))
        warn("there is no %s in %s, so hits will be slower and less is cached; install pincache again", HOOKS_FILE,
             libraries);
}

static bool preload_for(const char *libraries, const char *stack)
{
    if (preload(libraries, "libpincache-preload.so"))
        return true;
    warn("%s does not get pincache, as there is no libpincache-preload.so in %s; build with libibverbs's headers, or "
         "give --skip %s",
         stack, libraries, stack);
    return false;
}

bool serve_verbs(const char *libraries)
{
    return preload_for(libraries, "verbs");
}

static bool kernel_copies_pinned_pages_at_fork(void)
{
    struct utsname system;

    return uname(&system) == 0 && strverscmp(system.release, "5.12") >= 0;
}

bool serve_ucx(const char *libraries)
{
    if (!preload_for(libraries, "ucx"))
        return false;
    overrule("UCX_RCACHE_ENABLE", "n", "ucx");
    overrule("UCX_IB_REG_METHODS", "direct", "ucx"); /* the same, before UCX 1.16 */
    overrule("UCX_MEM_EVENTS", "n", "ucx");
    overrule("OMPI_MCA_opal_common_ucx_opal_mem_hooks", "0", "ucx");
    /* With its cache off, UCX expects registration to be slow, and copies instead. Tell it the cost of a hit. */
    set_default("UCX_IB_MEM_REG_OVERHEAD", "180ns");
    set_default("UCX_IB_MEM_REG_GROWTH", "0");
    /* After ibv_fork_init(), a cached region splits its mapping in parts, and an mremap() of the whole then fails. */
    if (kernel_copies_pinned_pages_at_fork())
        set_default("UCX_IB_FORK_INIT", "no");
    /* Every version of UCX would warn about some variable above that it does not know. */
    set_default("UCX_WARN_UNUSED_ENV_VARS", "n");
    return true;
}

static void add_if_it_has_providers(const char *directory)
{
    DIR *const files = opendir(directory);

    for (const struct dirent *file; files && (file = readdir(files));)
        if (fnmatch("lib*-fi.so", file->d_name, 0) == 0)
            append("FI_PROVIDER_PATH", ":", directory);
    if (files)
        closedir(files);
}

/*
 * Setting FI_PROVIDER_PATH turns off libfabric's own search for providers, so add what that search would have found. It
 * covers the dynamic linker's path, and the directory "libfabric" beside the library.
 */
static void keep_default_providers(void)
{
    const char *const user = value_of("LD_LIBRARY_PATH");
    char *rest = text("%s:/usr/local/lib:" SYSTEM_LIBRARIES, user ? user : "");
    bool seen_libfabric = false;

    for (const char *directory; (directory = strsep(&rest, ":"));) {
        if (!*directory)
            continue;
        add_if_it_has_providers(directory);
        if (!seen_libfabric && has_file(directory, "libfabric.so.1")) {
            add_if_it_has_providers(text("%s/libfabric", directory));
            seen_libfabric = true;
        }
    }
}

bool serve_libfabric(const char *libraries)
{
    const char *const directory = find_part(libraries, "libfabric", "libpincache-fi.so");

    if (!directory) {
        warn("libfabric keeps its own cache, as libpincache-fi.so is not with the libraries in %s; build with "
             "libfabric's headers, or give --skip libfabric",
             libraries);
        return false;
    }
    if (!value_of("FI_PROVIDER_PATH"))
        keep_default_providers();
    append("FI_PROVIDER_PATH", ":", directory);
    prepend("FI_HOOK", ";", "pincache");
    overrule("FI_MR_CACHE_MAX_COUNT", "0", "libfabric");
    overrule("FI_MR_CACHE_MONITOR", "disabled", "libfabric");
    return true;
}

/* The first word of @stream after @prefix, or NULL. */
static const char *read_word(FILE *stream, const char *prefix)
{
    char line[128];

    if (!stream || !fgets(line, sizeof(line), stream) || strncmp(line, prefix, strlen(prefix)) != 0)
        return NULL;
    const char *const word = line + strlen(prefix);
    return text("%.*s", (int)strcspn(word, " \n"), word);
}

static const char *component_version(const char *directory)
{
    FILE *const file = fopen(text("%s/version", directory), "re");
    const char *const version = read_word(file, "");

    if (file)
        fclose(file);
    return version;
}

/*
 * The version of the Open MPI that runs the job, or NULL. The launcher of 5.0 sets a variable. That of 4.1 does not,
 * but it puts its own directory on PATH, so we ask the ompi_info that is found there.
 */
static const char *running_version(void)
{
    if (value_of("OMPI_VERSION"))
        return value_of("OMPI_VERSION");
    /* Under MPICH's launcher, running ompi_info would only cost time. */
    if (value_of("MPI_LOCALRANKID") && !value_of("OMPI_COMM_WORLD_SIZE"))
        return NULL;
    /* NOLINTNEXTLINE(cert-env33-c): the command is a constant, and is meant to be found on PATH. */
    FILE *const answer = popen("exec ompi_info --version </dev/null 2>/dev/null", "re");
    const char *const version = read_word(answer, "Open MPI v");

    if (answer)
        pclose(answer);
    return version;
}

/* A parameter's long name, with "opal_", wins over the usual one. */
static const char *mca_parameter(const char *name)
{
    const char *const value = value_of(text("OMPI_MCA_opal_%s", name));

    return value ? value : value_of(text("OMPI_MCA_%s", name));
}

static void load_component(const char *directory, const char *version)
{
    const char *const path = mca_parameter("mca_base_component_path"), *const rcache = mca_parameter("rcache");

    /* Open MPI stops at the first directory that does not exist, so ours must come before the user's. */
    set("OMPI_MCA_opal_mca_base_component_path", text("%s", path ? path : "SYSTEM_DEFAULT:USER_DEFAULT"));
    prepend("OMPI_MCA_opal_mca_base_component_path", ":", directory);
    /* Open MPI 5.0 has grdma built in. Exclude it, so that our component can take its name. */
    if (version[0] == '4')
        return;
    if (rcache && rcache[0] != '^')
        warn("overruling the rcache parameter, %s, which would leave pincache out; --skip openmpi keeps yours", rcache);
    const char *const left_out = rcache && rcache[0] == '^' ? rcache + 1 : NULL;
    set("OMPI_MCA_opal_rcache", left_out && list_has(left_out, ",", "grdma")
                                    ? text("%s", rcache)
                                    : text("^grdma%s%s", left_out ? "," : "", left_out ? left_out : ""));
}

/*
 * Turn off Open MPI's patcher. It rewrites libc's calls, which would put our hooks out of force, for UCX and libfabric
 * too. But if leave_pinned is on and there is no patcher, Open MPI refuses to create any cache. So we also reset
 * leave_pinned to its default of -1, and our component turns it on later.
 */
static void stop_memory_hooks(void)
{
    static const char *const prefixes[] = {"OMPI_MCA_mpi_", "OMPI_MCA_opal_"};

    overrule("OMPI_MCA_memory", "^patcher", "openmpi");
    for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++) {
        const char *const pinned = text("%sleave_pinned", prefixes[i]), *const pipeline = text("%s_pipeline", pinned);

        if (value_of(pinned) && !means_no(value_of(pinned)))
            overrule(pinned, "-1", "openmpi");
        if (value_of(pipeline))
            overrule(pipeline, "0", "openmpi");
    }
}

/*
 * If our component is missing or for another version, Open MPI is left alone, unless the job was started by Open MPI's
 * mpirun. Then the patcher must go all the same, for the sake of UCX and libfabric, and ob1 is left with no cache.
 */
bool serve_openmpi(const char *libraries)
{
    const char *const directory = find_part(libraries, "openmpi", "mca_rcache_grdma.so");
    const char *const built_for = directory ? component_version(directory) : NULL;
    const char *const running = built_for ? running_version() : NULL;
    const bool fits = running && strcmp(running, built_for) == 0;

    if (!fits && !value_of("OMPI_COMM_WORLD_SIZE"))
        return false;
    stop_memory_hooks();
    if (fits)
        load_component(directory, built_for);
    else
        warn("Open MPI's ob1 transports will have no cache, as %s (its UCX and libfabric transports are not affected); "
             "run make openmpi with this Open MPI's mpicc, or give --skip openmpi",
             built_for ? text("our component was built for another Open MPI, %s", built_for)
                       : "our component was not built");
    return fits;
}
