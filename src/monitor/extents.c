/*
 * A miss learns an extent under a sequence count, much as users of the kernel's MMU notifiers do. It reads the count,
 * registers and looks up the mapping, and adds it to the known extents. It then removes the ranges that other threads
 * have forgotten since it read the count, which a short log holds. If the log has wrapped, it learns nothing.
 *
 * A spin lock guards the sets, and is never held across a system call. Its holder may still be preempted, or be
 * interrupted by a signal handler that invalidates, so waits for it are bounded. A miss that times out looks its
 * mapping up instead. A thread that times out while forgetting a range sets `overrun`, and the next holder of the lock
 * then forgets all the known extents.
 */
#include "monitor/extents.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

#include "base/fork.h"
#include "base/os.h"
#include "base/torture.h"
#include "base/wait.h"

enum { LOG_LENGTH = 32, DEFAULT_MAX_MAP_COUNT = 65530, MAX_BUDGET = 1 << 17 };

#define SHORT_WAIT (50 * MICROSECOND)

/* How long to wait for the lock to change the watched mappings, since nothing would repair a lost update. */
#define LONG_WAIT (10 * MILLISECOND)

struct extents {
    _Alignas(CACHE_LINE) _Atomic bool begun;
    _Alignas(CACHE_LINE) _Atomic bool locked;
    _Atomic bool overrun;
    _Atomic uint64_t sequence; /* counts the ranges forgotten; written under the lock */
    struct ranges known, watched;
    size_t budget;
    struct range log[LOG_LENGTH];
};

FORK_WIPED(struct extents, extents);

static uint64_t sequence_now(void)
{
    /* Pairs with advance(): every range that this count includes had changed before the caller's look-up. */
    return atomic_load_explicit(&extents->sequence, memory_order_acquire);
}

static void advance(uint64_t steps)
{
    atomic_store_explicit(&extents->sequence, sequence_now() + steps, memory_order_release);
}

static bool is_overrun(void)
{
    return atomic_load_explicit(&extents->overrun, memory_order_seq_cst);
}

static bool lock(int64_t limit)
{
    /* Pairs with unlock(). */
    for (struct wait wait = wait_for(limit); atomic_exchange_explicit(&extents->locked, true, memory_order_acquire);)
        if (!wait_pause(&wait))
            return false;
    /* Pairs with the store in lock_to_forget(). We clear the flag before the set, so a later overrun is not lost. */
    if (unlikely(is_overrun())) {
        atomic_store_explicit(&extents->overrun, false, memory_order_seq_cst);
        extents->known.count = 0;
        /* To a miss that is under way, the log now seems to have wrapped. */
        advance(LOG_LENGTH + 1);
    }
    WEAK_POINT("in-extents");
    return true;
}

static void unlock(void)
{
    atomic_store_explicit(&extents->locked, false, memory_order_release);
}

static bool lock_to_forget(int64_t limit)
{
    if (lock(limit))
        return true;
    atomic_store_explicit(&extents->overrun, true, memory_order_seq_cst);
    return false;
}

static size_t max_map_count(void)
{
    const long fd = syscall(SYS_openat, AT_FDCWD, "/proc/sys/vm/max_map_count", O_RDONLY | O_CLOEXEC);
    char text[24] = "";

    if (fd >= 0) {
        syscall(SYS_read, fd, text, sizeof(text) - 1);
        syscall(SYS_close, fd);
    }
    return text[0] ? strtoul(text, NULL, 10) : DEFAULT_MAX_MAP_COUNT;
}

static size_t bytes_for(size_t capacity)
{
    return 2 * capacity * sizeof(struct range);
}

int extents_open(void)
{
    const size_t budget = MIN(max_map_count() / 8, MAX_BUDGET);
    /* Twice the budget, since removing the middle of an entry splits it in two. */
    const size_t capacity = 2 * budget + 2;
    struct range *const memory = os_reserve(bytes_for(capacity));

    if (!memory)
        return -ENOMEM;
    lock(FOREVER);
    extents->budget = budget;
    extents->known = (struct ranges){memory, 0, capacity};
    extents->watched = (struct ranges){memory + capacity, 0, capacity};
    unlock();
    return 0;
}

void extents_close(void)
{
    atomic_store_explicit(&extents->begun, false, memory_order_relaxed);
    lock(FOREVER);
    const struct ranges known = extents->known;
    extents->known = extents->watched = (struct ranges){0};
    unlock();
    if (known.at)
        os_unmap(known.at, bytes_for(known.capacity));
}

bool extents_cover(struct range range)
{
    if (!lock(SHORT_WAIT))
        return false;
    const bool covered = ranges_cover(&extents->known, range);
    unlock();
    return covered;
}

bool extents_admit(struct range mapping)
{
    if (!lock(SHORT_WAIT))
        return true;
    const bool admitted = extents->watched.count < extents->budget || ranges_overlap(&extents->watched, mapping);
    unlock();
    return admitted;
}

bool extents_begun(void)
{
    /* Pairs with the store in extents_begin(). If this reads false, no miss has yet begun to learn an extent. */
    return atomic_load_explicit(&extents->begun, memory_order_seq_cst);
}

uint64_t extents_begin(void)
{
    if (!extents_begun())
        atomic_store_explicit(&extents->begun, true, memory_order_seq_cst);
    return sequence_now();
}

void extents_learn(struct range mapping, uint64_t sequence)
{
    if (!lock(LONG_WAIT))
        return;
    ranges_add(&extents->watched, mapping);

    const uint64_t now = sequence_now();
    if (now - sequence <= LOG_LENGTH) {
        /* Empty a full set. It holds mostly the fragments that invalidations have left. */
        while (!ranges_add(&extents->known, mapping))
            extents->known.count = 0;
        for (; sequence != now; sequence++)
            ranges_remove(&extents->known, extents->log[sequence % LOG_LENGTH]);
    }
    unlock();
}

void extents_count(struct range mapping)
{
    if (!lock(LONG_WAIT))
        return;
    ranges_add(&extents->watched, mapping);
    unlock();
}

static void forget_locked(struct range range)
{
    ranges_remove(&extents->known, range);
    extents->log[sequence_now() % LOG_LENGTH] = range;
    advance(1);
}

void extents_forget(struct range range)
{
    if (is_overrun() || !lock_to_forget(SHORT_WAIT))
        return;
    forget_locked(range);
    unlock();
}

void extents_unmapped(struct range range)
{
    if (!lock_to_forget(LONG_WAIT))
        return;
    forget_locked(range);
    ranges_remove(&extents->watched, range);
    unlock();
}
