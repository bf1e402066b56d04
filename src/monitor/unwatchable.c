#include "monitor/unwatchable.h"

#include <link.h>
#include <pincache/pincache.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/fork.h"
#include "base/os.h"
#include "monitor/event.h"
#include "monitor/extents.h"

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#endif

enum { MAX_FILES = 1 << 18, RECENT = 64 };

/* There is no cheap test of whether a refusal of anonymous memory still holds, so such a refusal soon expires. */
#define RECENT_LIFE (100 * MILLISECOND)

struct refusal {
    struct range range;
    int reason;
    int64_t expiry; /* only in `recent` */
};

/* The shared and file-backed mappings that one scan found, by address. Unused entries take no physical memory. */
struct files {
    size_t count;
    struct range at[MAX_FILES];
    uint8_t reason[MAX_FILES];
};

struct unwatchable {
    dev_t executable_device;
    uint64_t executable_inode; /* 0 if the executable is not watched */
    pthread_mutex_t lock;      /* guards the members below; never held across a system call */
    struct files *files;
    struct refusal recent[RECENT]; /* a ring of refusals of anonymous memory */
    unsigned next_recent;
};

FORK_WIPED(struct unwatchable, state);

/*
 * Whether the program was started as "ld.so PROGRAM". The kernel then forbids writes to ld.so, but not to the program.
 * In that case the program names an interpreter, yet the kernel has loaded none, so AT_BASE is 0.
 */
static bool started_by_loader(void)
{
    const ElfW(Phdr) *const headers = (const ElfW(Phdr) *)getauxval(AT_PHDR);

    for (size_t i = 0; i < getauxval(AT_PHNUM); i++)
        if (headers[i].p_type == PT_INTERP)
            return getauxval(AT_BASE) == 0;
    return false;
}

void unwatchable_open(bool files)
{
    struct mapping executable;

    if (files && !started_by_loader() && maps_find(getauxval(AT_PHDR), &executable) == 0) {
        state->executable_device = executable.device;
        state->executable_inode = executable.inode;
    }
}

static void free_files(struct files *files)
{
    if (files)
        os_unmap(files, sizeof(*files));
}

void unwatchable_close(void)
{
    free_files(state->files);
    state->files = NULL;
    state->executable_inode = 0;
    for (size_t i = 0; i < RECENT; i++)
        state->recent[i].expiry = 0;
}

static bool is_executable(const struct mapping *mapping)
{
    return mapping->inode && mapping->inode == state->executable_inode && mapping->device == state->executable_device;
}

int unwatchable_reason(const struct mapping *mapping)
{
    if (!(mapping->protection & (PROT_READ | PROT_WRITE)))
        return PINCACHE_UNCACHED_UNREADABLE;
    if (mapping->kind == MAPPING_SHARED)
        return PINCACHE_UNCACHED_SHARED;
    if (mapping->kind == MAPPING_FILE && !is_executable(mapping))
        return PINCACHE_UNCACHED_FILE;
    return MONITOR_WATCHING;
}

static bool is_about_a_file(int reason)
{
    return reason == PINCACHE_UNCACHED_SHARED || reason == PINCACHE_UNCACHED_FILE;
}

/* Remember all shared and file-backed mappings at once, or a program with thousands would pay for a scan for each. */
static void remember_files(void)
{
    struct files *files = os_reserve(sizeof(*files));
    struct maps_reader reader;
    struct mapping mapping;

    if (files && maps_begin(&reader)) {
        while (files->count < MAX_FILES && maps_next(&reader, &mapping)) {
            const int reason = unwatchable_reason(&mapping);

            if (is_about_a_file(reason)) {
                files->at[files->count] = mapping_range(&mapping);
                files->reason[files->count++] = (uint8_t)reason;
            }
        }
        maps_end(&reader);

        pthread_mutex_lock(&state->lock);
        struct files *const older = state->files;
        state->files = files;
        pthread_mutex_unlock(&state->lock);
        files = older;
    }
    free_files(files);
}

void unwatchable_remember(struct range range, int reason)
{
    if (is_about_a_file(reason)) {
        remember_files();
        return;
    }
    const int64_t expiry = clock_now() + RECENT_LIFE;

    pthread_mutex_lock(&state->lock);
    state->recent[state->next_recent++ % RECENT] = (struct refusal){range, reason, expiry};
    pthread_mutex_unlock(&state->lock);
}

/* The first remembered file that ends after @addr, or an empty range. Under the lock. */
static struct refusal file_from(uintptr_t addr)
{
    struct files *const files = state->files;

    if (!files)
        return (struct refusal){0};
    const size_t i = ranges_first_after(&(struct ranges){files->at, files->count, MAX_FILES}, addr);
    return i < files->count ? (struct refusal){files->at[i], files->reason[i], 0} : (struct refusal){0};
}

/* The newest refusal of anonymous memory in @range, or an empty range. Under the lock. */
static struct refusal recent_in(struct range range, int64_t now)
{
    for (unsigned age = 1; age <= RECENT; age++) {
        const unsigned i = (state->next_recent - age) % RECENT;

        if (state->recent[i].expiry > now && range_overlaps(state->recent[i].range, range))
            return state->recent[i];
    }
    return (struct refusal){0};
}

/* Whether @refusal overlaps @range and still seems true, as far as can be told without a scan. */
static bool still_holds(struct refusal refusal, struct range range)
{
    if (!range_overlaps(refusal.range, range))
        return false;
    if (is_about_a_file(refusal.reason))
        return maps_is_file(refusal.range.start, refusal.range.end);
    if (refusal.reason == PINCACHE_UNCACHED_UNREADABLE)
        return syscall(SYS_madvise, MAX(refusal.range.start, range.start), 1L, (long)MADV_POPULATE_READ) != 0;
    return refusal.reason != PINCACHE_UNCACHED_BUDGET || !extents_admit(refusal.range);
}

int unwatchable_recall(struct range range)
{
    const int64_t now = clock_now();

    pthread_mutex_lock(&state->lock);
    const struct refusal file = file_from(range.start), recent = recent_in(range, now);
    pthread_mutex_unlock(&state->lock);
    return still_holds(file, range) ? file.reason : still_holds(recent, range) ? recent.reason : MONITOR_WATCHING;
}
