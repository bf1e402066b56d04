/*
 * The wrapper of dlclose.
 *
 * The dynamic linker unmaps a library and its dependencies where no wrapper sees, and we cannot tell beforehand which
 * of them it will unload. So we invalidate the static data of every library, though not of the executable.
 */
#include <dlfcn.h>
#include <link.h>

#include "hooks/next.h"
#include "hooks/notify.h"

/* If there are more libraries than this, the last span is widened to cover all the rest. */
enum { MAX_SPANS = 256 };

struct libraries {
    size_t objects; /* seen so far, of which the first is the executable */
    size_t count;
    struct span {
        uintptr_t start, end;
    } span[MAX_SPANS];
};

static int add_library(struct dl_phdr_info *object, size_t size, void *argument)
{
    struct libraries *const libraries = argument;

    (void)size;
    if (libraries->objects++ == 0)
        return 0;
    if (libraries->count < MAX_SPANS)
        libraries->span[libraries->count++] = (struct span){UINTPTR_MAX, 0};

    struct span *const span = &libraries->span[libraries->count - 1];
    for (const ElfW(Phdr) *segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum; segment++) {
        if (segment->p_type != PT_LOAD)
            continue;
        span->start = MIN(span->start, object->dlpi_addr + segment->p_vaddr);
        span->end = MAX(span->end, object->dlpi_addr + segment->p_vaddr + segment->p_memsz);
    }
    return 0;
}

static void lose_libraries(const struct libraries *libraries)
{
    for (const struct span *span = libraries->span; span < libraries->span + libraries->count; span++)
        if (span->start < span->end)
            lose_pages(span->start, span->end - span->start);
}

static NOINLINE int close_watched(void *handle)
{
    struct libraries libraries = {0};

    dl_iterate_phdr(add_library, &libraries);
    lose_libraries(&libraries);

    const int result = NEXT(dlclose)(handle);
    /* A destructor may have acquired its library's data again. */
    lose_libraries(&libraries);
    return result;
}

EXPORTED int dlclose(void *handle)
{
    return attached_monitor() ? close_watched(handle) : NEXT(dlclose)(handle);
}
