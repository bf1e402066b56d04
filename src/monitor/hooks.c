#include "monitor/hooks.h"

#include <errno.h>
#include <linux/futex.h>
#include <pincache/pincache.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fork.h"
#include "base/os.h"
#include "monitor/maps.h"
#include "monitor/wrappers.h"

#define FILTER_SIZE (FILTER_ENTRIES * sizeof(uint64_t))

/* A child of fork finds this zeroed, but the wrappers stay attached there until it has opened and closed a cache. */
struct attachments {
    pthread_mutex_t lock;
    size_t count;
    _Atomic bool bypassed; /* another library has redirected the calls since the first attach */
    _Atomic int64_t next_test;
};

FORK_WIPED(struct attachments, attachments);

/* Set once and never cleared, since a wrapper on another thread may still be using it after a detach. */
static struct hooks_monitor monitor;

/*
 * Truncation, MADV_REMOVE and shmdt do not name all the addresses that lose their pages. The lose_*() functions find
 * those by a pass over the mappings of files, which include shared memory.
 *
 * A pass keeps errno. If the list of mappings cannot be opened, it invalidates all memory instead.
 */
struct pass {
    struct maps_reader reader;
    struct mapping at;
    int saved_errno;
    bool open;
};

static void pass_begin(struct pass *pass)
{
    pass->saved_errno = errno;
    pass->open = maps_begin(&pass->reader);
    if (!pass->open)
        monitor.listener(EVENT_PAGES_LOST, 0, UINTPTR_MAX);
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

/* We ignore the device, on which stat() and /proc disagree under btrfs. A false match only costs a miss. */
static void lose_file(uint64_t inode)
{
    struct pass pass;

    for (pass_begin(&pass); pass_next(&pass);)
        if (inode == ANY_FILE || pass.at.inode == inode)
            monitor.listener(EVENT_PAGES_LOST, pass.at.start, pass.at.end - 1);
}

static void lose_files_at(uintptr_t first, uintptr_t last)
{
    struct pass pass;

    for (pass_begin(&pass); pass_next(&pass);)
        if (pass.at.start <= last && first < pass.at.end)
            lose_file(pass.at.inode);
}

/* The program may have split the segment into several mappings. Like the kernel, we recognise them by their offsets. */
static void lose_segment(uintptr_t addr)
{
    struct pass pass;

    for (pass_begin(&pass); pass_next(&pass);)
        if (pass.at.start - pass.at.offset == addr)
            monitor.listener(EVENT_PAGES_LOST, pass.at.start, pass.at.end - 1);
}

static struct filter_entry with_part(struct filter_entry entry, struct filter_entry part)
{
    if (!entry.ranges)
        return part;
    return (struct filter_entry){entry.ranges + 1, MIN(entry.first, part.first), MAX(entry.last, part.last)};
}

/*
 * Add a range to the filter, or take it out.
 *
 * Relaxed order is enough. The program itself orders its acquire of a block before its free. And a merged region is
 * added before its sources are taken out, so every later value of an entry still covers the block.
 */
static void update_filter(uintptr_t first, uintptr_t last, bool add)
{
    const uintptr_t start = first >> FILTER_GRANULE_BITS;
    /* A huge range wraps round the filter. Go one granule past a full turn, as the first may be only partly covered. */
    const uintptr_t end = MIN(last >> FILTER_GRANULE_BITS, start + FILTER_ENTRIES);

    for (uintptr_t granule = start; granule <= end; granule++) {
        _Atomic uint64_t *const word = &monitor.filter[filter_index(granule)];
        union filter_word old = {atomic_load_explicit(word, memory_order_relaxed)}, updated;

        do
            updated.entry = add ? with_part(old.entry, filter_part(granule, first, last))
                                : (struct filter_entry){old.entry.ranges - 1, old.entry.first, old.entry.last};
        while (!atomic_compare_exchange_weak_explicit(word, &old.bits, updated.bits, memory_order_relaxed,
                                                      memory_order_relaxed));
    }
}

void hooks_watch(uintptr_t first, uintptr_t last)
{
    update_filter(first, last, true);
}

void hooks_unwatch(uintptr_t first, uintptr_t last)
{
    update_filter(first, last, false);
}

/* Test whether a wrapper notices when a watched block is given up: by realloc if @by_realloc, and else by free. */
static bool sees_block_go(bool by_realloc)
{
    /* Volatile, or the compiler would remove the calls. */
    void *volatile block = malloc(1);
    const uintptr_t addr = (uintptr_t)block;

    if (!block)
        return false;
    hooks_watch(addr, addr);
    wrappers_reached(WRAPPER_FREE);
    void *volatile const moved = by_realloc ? realloc(block, 2 * (size_t)VALIDATION_PAGE) : NULL;
    if (!moved)
        free(block);

    const bool seen = wrappers_reached(WRAPPER_FREE);
    hooks_unwatch(addr, addr);
    free(moved);
    return seen;
}

/* Why the wrappers, which are attached, cannot see blocks and stacks being given up; or NULL if they can. */
static const char *find_obstacle(void)
{
    if (!HOOKS_SHARED.watch_frees(true))
        return "the allocator has no malloc_usable_size of its own";
    if (!sees_block_go(false) || !sees_block_go(true))
        return "free does not reach libpincache-hooks, which must be loaded ahead of the allocator";
    return wrappers_see_threads() ? NULL : "pthread_create does not reach libpincache-hooks";
}

static bool refuse(struct monitor_failure *failure, int error, const char *step)
{
    *failure = (struct monitor_failure){error, step};
    return false;
}

static void turn_wrappers_off(void)
{
    HOOKS_SHARED.watch_frees(false);
    /* Pairs with the exchange in another copy's turn_wrappers_on(). */
    atomic_store_explicit(HOOKS_SHARED.monitor, NULL, memory_order_release);
}

static bool turn_wrappers_on(monitor_listener *listener, struct monitor_failure *failure)
{
    const struct hooks_monitor *served = NULL;

    if (!&HOOKS_SHARED)
        return refuse(failure, -EOPNOTSUPP, "libpincache-hooks is not loaded");
    if (!monitor.filter) {
        monitor = (struct hooks_monitor){os_reserve(FILTER_SIZE), listener, lose_file, lose_files_at, lose_segment};
        if (!monitor.filter)
            return refuse(failure, -ENOMEM, "the filter for free cannot be mapped");
        fork_wipe((void *)monitor.filter, FILTER_SIZE);
    }
    /* Pairs with the load in attached_monitor() in the hooks. */
    if (!atomic_compare_exchange_strong_explicit(HOOKS_SHARED.monitor, &served, &monitor, memory_order_seq_cst,
                                                 memory_order_relaxed) &&
        served != &monitor)
        return refuse(failure, -EOPNOTSUPP, "libpincache-hooks serves another copy of libpincache in this process");

    const char *const cause = find_obstacle();
    if (!cause)
        return true;
    turn_wrappers_off();
    return refuse(failure, -EOPNOTSUPP, cause);
}

/* Another library has bypassed the hooks, so unmaps may have gone unseen. Kill every region, and cache no new one. */
static void give_up(void)
{
    atomic_store_explicit(&attachments->bypassed, true, memory_order_relaxed);
    monitor.listener(EVENT_PAGES_LOST, 0, UINTPTR_MAX);
}

static bool attach_locked(monitor_listener *listener, struct monitor_failure *failure)
{
    if (attachments->count == 0) {
        if (!turn_wrappers_on(listener, failure))
            return false;
        atomic_store_explicit(&attachments->bypassed, false, memory_order_relaxed);
    }
    if (!atomic_load_explicit(&attachments->bypassed, memory_order_relaxed) && wrappers_see_mappings()) {
        attachments->count++;
        return true;
    }
    if (attachments->count)
        give_up();
    else
        turn_wrappers_off();
    return refuse(failure, -EOPNOTSUPP,
                  "munmap does not reach libpincache-hooks, as when another library's memory hooks are on");
}

bool hooks_attach(monitor_listener *listener, struct monitor_failure *failure)
{
    pthread_mutex_lock(&attachments->lock);
    const bool attached = attach_locked(listener, failure);
    pthread_mutex_unlock(&attachments->lock);
    return attached;
}

void hooks_detach(void)
{
    pthread_mutex_lock(&attachments->lock);
    if (--attachments->count == 0)
        turn_wrappers_off();
    pthread_mutex_unlock(&attachments->lock);
}

/*
 * A futex call that compares the word at @addr and then wakes and requeues no waiters. It changes nothing, and fails
 * with EFAULT if the word is unreadable. We use it because no kernel lacks it and no sandbox forbids it.
 */
static bool is_readable(uintptr_t addr)
{
    const uintptr_t word = addr - addr % sizeof(uint32_t);

    return syscall(SYS_futex, word, (long)FUTEX_CMP_REQUEUE_PRIVATE, 0L, 0L, word, 0L) >= 0 || errno == EAGAIN;
}

int hooks_can_watch(uintptr_t first, uintptr_t last)
{
    if (!wrappers_still_see_mappings(&attachments->next_test))
        give_up();
    if (atomic_load_explicit(&attachments->bypassed, memory_order_relaxed))
        return PINCACHE_UNCACHED_REFUSED;

    /* A device's memory is unreadable throughout, so it is enough to test the two ends. */
    const int saved_errno = errno;
    const bool one_page = (first ^ last) >> VALIDATION_PAGE_BITS == 0;
    const bool readable = is_readable(last) && (one_page || is_readable(first));
    errno = saved_errno;
    return readable ? MONITOR_WATCHING : PINCACHE_UNCACHED_UNREADABLE;
}
