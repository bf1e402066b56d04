/*
 * Validated pages: how the hooks let a hit under the kernel monitor skip its probe.
 *
 * The probe guards against one thing: an address that comes back before the event of its unmap has been read. An
 * address can only come back through a call that hands out memory, and the hooks wrap those.
 *
 * - A new mapping cannot have a valid region, so its wrapper invalidates the range at once, ahead of the kernel.
 * - A block from malloc may well have one, and libc maps memory for it where no wrapper sees. So its wrapper only
 *   resets the block's pages in a table. A hit on such a page probes, and validates the page if no event is pending.
 *
 * The invariant: a validated page has seen an idle probe since any byte of it was last handed out. Pages that share an
 * entry of the table cost each other a probe, and no more.
 *
 * A request lies in one block, and a block grows only at its end, so the request's last byte is its newest. That byte's
 * page often holds other blocks too, and is reset whenever one of them is allocated. A hit therefore tests a byte up to
 * one page earlier, and realloc resets from one page before the bytes that it adds.
 */
#ifndef MONITOR_VALIDATION_H
#define MONITOR_VALIDATION_H

#include <stdbool.h>
#include <stddef.h>

#include "base/compiler.h"
#include "monitor/hooks_shared.h"

/* Start validating if the hooks are in force, or test again that they are. These two must not run at the same time. */
void validation_attach(monitor_listener *listener);
void validation_detach(void);

/* On a miss: stop validating if another library has bypassed the hooks. It tests at most once a second. */
void validation_recheck(void);

/* The hooks' table while they are in force, else NULL. */
extern _Atomic(_Atomic uint8_t *) validation_table __attribute__((visibility("hidden")));

static inline bool validation_in_force(void)
{
    return atomic_load_explicit(&validation_table, memory_order_relaxed) != NULL;
}

/* The entry that speaks for a request: that of its last whole page, or of its middle if it is short. */
static inline unsigned validation_index_of(uintptr_t addr, size_t length)
{
    return validation_index(addr + length - MIN(length / 2 + 1, VALIDATION_PAGE));
}

/* Whether a probe has found no event pending since the last byte of this request was handed out. */
static inline bool validation_covers(uintptr_t addr, size_t length)
{
    _Atomic uint8_t *const table = atomic_load_explicit(&validation_table, memory_order_relaxed);

    /* Pairs with the exchange in validation_end(). */
    return table &&
           atomic_load_explicit(&table[validation_index_of(addr, length)], memory_order_acquire) == PAGE_VALIDATED;
}

/*
 * Bracket a probe. If it was @idle, the request's page is validated, unless memory in it was handed out meanwhile. The
 * entry is NULL if the hooks are not in force or another thread is validating. Neither call blocks.
 */
_Atomic uint8_t *validation_begin(uintptr_t addr, size_t length);
void validation_end(_Atomic uint8_t *entry, bool idle);

#endif
