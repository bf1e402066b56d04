#include "monitor/hooks_files.h"

#include <errno.h>

#include "monitor/maps.h"

/* A pass over the mappings of files, which include shared memory. It keeps errno. */
struct pass {
    struct maps_reader reader;
    struct mapping at;
    int saved_errno;
    bool open;
};

static void pass_begin(struct pass *pass, monitor_listener *listener)
{
    pass->saved_errno = errno;
    pass->open = maps_begin(&pass->reader);
    if (!pass->open)
        listener(EVENT_PAGES_LOST, 0, UINTPTR_MAX);
}

/* Call it until it returns false, which ends the pass. */
static bool pass_next(struct pass *pass)
{
    while (pass->open && maps_next(&pass->reader, &pass->at))
        if (pass->at.kind != MAPPING_ANONYMOUS)
            return true;
    if (pass->open)
        maps_end(&pass->reader);
    errno = pass->saved_errno;
    return false;
}

/* Devices are not compared, since stat and the list disagree on them under btrfs. A chance match only costs a miss. */
void hooks_lose_file(monitor_listener *listener, uint64_t inode)
{
    struct pass pass;

    for (pass_begin(&pass, listener); pass_next(&pass);)
        if (inode == ANY_FILE || pass.at.inode == inode)
            listener(EVENT_PAGES_LOST, pass.at.start, pass.at.end - 1);
}

void hooks_lose_files_at(monitor_listener *listener, uintptr_t first, uintptr_t last)
{
    struct pass pass;

    for (pass_begin(&pass, listener); pass_next(&pass);)
        if (pass.at.start <= last && first < pass.at.end)
            hooks_lose_file(listener, pass.at.inode);
}

/* The program may have cut the segment's mapping into pieces. As the kernel does, we know them by their offsets. */
void hooks_lose_segment(monitor_listener *listener, uintptr_t addr)
{
    struct pass pass;

    for (pass_begin(&pass, listener); pass_next(&pass);)
        if (pass.at.start - pass.at.offset == addr)
            listener(EVENT_PAGES_LOST, pass.at.start, pass.at.end - 1);
}
