/*
 * Validated pages: how the hooks let a hit under the kernel monitor skip its probe.
 *
 * The probe guards against one thing: an address that is reused before the event of its unmap has been read. An address
 * can only be reused through a call that hands out memory, and the hooks wrap those calls.
 *
 * - No region on a new mapping can be valid. So the wrapper of mmap and its kin invalidates the range at once, without
 *   waiting for the kernel's event.
 * - A new block from malloc may have kept its pages and a valid region. Or libc may have mapped it anew, which no
 *   wrapper sees. So the wrapper of malloc invalidates nothing, and instead resets the block's pages in a table. A hit
 *   on such a page probes, and marks the page as validated if no event is pending.
 *
 * The invariant: if a page is validated, a probe has been idle since any byte of that page was last handed out. Pages
 * that share an entry of the table only cause each other extra probes.
 *
 * A hit tests just one page. A request lies in one block, and a block grows only at its end, so the request's last byte
 * is the one that was handed out last. But that byte's page often holds other blocks too, and is reset whenever one of
 * them is allocated. So a hit tests a byte up to one page earlier. To match, a realloc that grows a block in place
 * resets from one page before the bytes that it adds.
 */
#ifndef MONITOR_VALIDATION_H
#define MONITOR_VALIDATION_H

#include <stdbool.h>
#include <stddef.h>

#include "base/compiler.h"
#include "monitor/hooks_shared.h"

/*
 * Start validating if the hooks are in force, and have them call @listener for each new mapping. A repeated attach only
 * tests that they still are, and one detach undoes all. The caller serialises these two calls.
 */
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

/* The entry that a hit tests: that of the request's last whole page, or of its middle if the request is short. */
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
 * Call these before and after a probe. If the probe was @idle, the request's page becomes validated, unless memory in
 * it was handed out meanwhile. Neither call blocks.
 *
 * validation_begin() returns NULL if the hooks are not in force or another thread is validating. Then skip the end.
 */
_Atomic uint8_t *validation_begin(uintptr_t addr, size_t length);
void validation_end(_Atomic uint8_t *entry, bool idle);

#endif
