#include "monitor/validation.h"

#include "base/fork.h"
#include "base/torture.h"
#include "monitor/wrappers.h"

_Atomic(_Atomic uint8_t *) validation_table;

static monitor_listener *our_listener; /* NULL unless the hooks serve this copy of the library */
static _Atomic int64_t next_test;

/*
 * One thread at a time may validate a page. With two, A sets CHECKING and probes, malloc resets the entry, B sets
 * CHECKING, and A's swap succeeds on its old probe (ABA). A thread that finds this flag set probes, and records
 * nothing.
 */
FORK_WIPED(_Atomic bool, checking);

static void stop_validating(void)
{
    atomic_store_explicit(&validation_table, NULL, memory_order_relaxed);
}

void validation_attach(monitor_listener *listener)
{
    monitor_listener *none = NULL;

    if (our_listener) {
        /* Hooks that were bypassed have missed allocations, so validation then stays off until the monitor stops. */
        if (validation_in_force() && !wrappers_see_mappings())
            stop_validating();
        return;
    }
    /*
     * The hooks serve only the first copy of this library in a process. A second copy has its own userfaultfd, about
     * which the first copy's probes prove nothing. Pairs with the load in new_mapping() in the hooks.
     */
    if (!&HOOKS_SHARED || !atomic_compare_exchange_strong_explicit(HOOKS_SHARED.validating, &none, listener,
                                                                   memory_order_seq_cst, memory_order_relaxed))
        return;
    our_listener = listener;
    if (wrappers_see_allocations() && wrappers_see_threads() && wrappers_see_mappings())
        atomic_store_explicit(&validation_table, HOOKS_SHARED.pages, memory_order_relaxed);
}

/* The table needs no clearing. It misses what is handed out before the next attach, but no region is watched then. */
void validation_detach(void)
{
    if (!our_listener)
        return;
    our_listener = NULL;
    stop_validating();
    atomic_store_explicit(HOOKS_SHARED.validating, NULL, memory_order_relaxed);
}

void validation_recheck(void)
{
    if (validation_in_force() && !wrappers_still_see_mappings(&next_test))
        stop_validating();
}

_Atomic uint8_t *validation_begin(uintptr_t addr, size_t length)
{
    _Atomic uint8_t *const table = atomic_load_explicit(&validation_table, memory_order_relaxed);

    /* Pairs with the last store in validation_end(). */
    if (!table || atomic_exchange_explicit(checking, true, memory_order_acquire))
        return NULL;

    _Atomic uint8_t *const entry = &table[validation_index_of(addr, length)];
    atomic_store_explicit(entry, PAGE_CHECKING, memory_order_relaxed);
    /*
     * Pairs with the kernel's mmap lock, which orders an unmap before the next map of that address. Either our probe
     * sees the unmap, or the wrapper of the allocation that reuses the address sees PAGE_CHECKING and resets it.
     */
    atomic_thread_fence(memory_order_seq_cst);
    return entry;
}

void validation_end(_Atomic uint8_t *entry, bool idle)
{
    uint8_t mark = PAGE_CHECKING;

    WEAK_POINT("before-validate");
    /* Pairs with the load in validation_covers(): the phase that a hit reads next is no older than this probe. */
    atomic_compare_exchange_strong_explicit(entry, &mark, idle ? PAGE_VALIDATED : PAGE_UNKNOWN, memory_order_seq_cst,
                                            memory_order_relaxed);
    atomic_store_explicit(checking, false, memory_order_release);
}
