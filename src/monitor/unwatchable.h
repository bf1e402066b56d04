/*
 * Memory that was found unwatchable, remembered where finding that out takes a scan of all mappings.
 *
 * A wrong "yes" only costs a registration for one use, and a wrong "no" a scan. Neither can make a hit stale.
 */
#ifndef MONITOR_UNWATCHABLE_H
#define MONITOR_UNWATCHABLE_H

#include <stdbool.h>
#include <stdint.h>

/* Whether some of [start, end) is known to be unwatchable. */
bool unwatchable_known(uintptr_t start, uintptr_t end);

/* Note every shared or file-backed mapping that there is now. Each is checked with the kernel before it is believed. */
void unwatchable_learn_files(void);

/* Note anonymous memory that the kernel refused. Nothing cheap tells when that changes, so it is soon forgotten. */
void unwatchable_learn_refusal(uintptr_t start, uintptr_t end);

#endif
