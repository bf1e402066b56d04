#include "callers.h"

#include "config/word.h"
#include "object.h"
#include <errno.h>
#include <fnmatch.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Atomic uintptr_t call_sites[1 << CALL_SITE_BITS];

/* From PINCACHE_RUN, which pincache-run sets, and PINCACHE_LOG. */
static struct settings {
    bool ucx, verbs, remote, quiet;
} parsed;

static bool has_word(const char *list, const char *word)
{
    const size_t length = strlen(word);

    for (const char *at = list; (at = strstr(at, word)); at += length)
        if ((at == list || at[-1] == ',') && (!at[length] || at[length] == ','))
            return true;
    return false;
}

static void read_environment(void)
{
    const char *const given = secure_getenv("PINCACHE_RUN");
    const char *const list = given ? given : "verbs";

    parsed.ucx = has_word(list, "ucx");
    parsed.verbs = has_word(list, "verbs");
    parsed.remote = has_word(list, "remote");
    parsed.quiet = is_word(secure_getenv("PINCACHE_LOG"), "off");
}

/* Reads the environment at first use, because another library's constructor may call us before read_early() runs. */
static const struct settings *settings(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, read_environment);
    return &parsed;
}

/* Read the environment before the program can change it. */
__attribute__((constructor)) static void read_early(void)
{
    settings();
}

void warning(const char *format, ...)
{
    char line[512];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);
    if (!settings()->quiet)
        fprintf(stderr, "pincache: %s\n", line);
}

static const char *file_name(const struct object *object)
{
    const char *const slash = strrchr(object->path, '/');

    return slash ? slash + 1 : object->path;
}

static bool is_ucx(const struct object *object)
{
    return fnmatch("libuc[tp][-_.]*", file_name(object), 0) == 0;
}

static bool always_passes(const struct object *object)
{
    static const char *const patterns[] = {
        /* libfabric and Open MPI's transports: what reaches us has been through their cache, or through ours. */
        "libfabric[-.]*",
        "lib*-fi.so*",
        "mca_btl_*",
        "libopen-pal*",
        /* This library itself, when the real call jumps back into it, and the verbs backend. */
        "libpincache-*",
        /* libibverbs and its providers, which read the private fields of a region. */
        "libibverbs[-.]*",
        "lib*-rdmav*",
        "libmlx[45][-.]*",
        "libefa[-.]*",
    };

    for (size_t i = 0; i < ARRAY_SIZE(patterns); i++)
        if (fnmatch(patterns[i], file_name(object), 0) == 0)
            return true;
    return false;
}

static enum caller classify(const void *return_address)
{
    struct object object;
    const bool found = object_at(return_address, &object);

    if (found && is_ucx(&object))
        return settings()->ucx ? CALLER_UCX : CALLER_PASSES;
    if (!settings()->verbs || (found && always_passes(&object)))
        return CALLER_PASSES;
    return settings()->remote ? CALLER_REMOTE : CALLER_PLAIN;
}

enum caller caller_identify(const void *return_address)
{
    const enum caller caller = classify(return_address);

    atomic_store_explicit(call_site(return_address), (uintptr_t)return_address << CALLER_BITS | caller,
                          memory_order_relaxed);
    return caller;
}

void caller_warn_of_embedded_ucx(const void *return_address)
{
    static _Atomic(const void *) last_checked;
    struct object object;

    if (!settings()->ucx || caller_at(return_address) == CALLER_REMOTE || !object_at(return_address, &object) ||
        is_ucx(&object) || always_passes(&object) ||
        atomic_exchange_explicit(&last_checked, object.segments, memory_order_relaxed) == object.segments)
        return;
    /* UCX's log messages contain this function's name as a string, so it is there even in a stripped file. */
    if (object_has_text(&object, "uct_ib_md_open"))
        warning("%s has UCX linked into it, whose cache is off, and cannot be told from a plain verbs program; give "
                "pincache-run --remote to cache its registrations, or --skip ucx",
                *object.path ? object.path : program_invocation_name);
}
