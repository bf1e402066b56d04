/* The monitor's side of the hooks (see handouts.h): whether they are in force, and giving trust. */
#ifndef MONITOR_TRUST_H
#define MONITOR_TRUST_H

#include <stdbool.h>

#include "monitor/handouts.h"

/* The hooks' table, if they are loaded, will call @report, and are reached by every call that they wrap. Else NULL. */
_Atomic uint8_t *trust_attach(monitor_listener *report);

/* Whether mappings still pass the hooks. Other libraries rewrite calls to these when they start, which may be late. */
bool trust_mappings_wrapped(void);

/* Whether no event is in flight on @uffd. If so, @entry is trusted, unless a handout or another thread came between. */
bool trust_probe(int uffd, _Atomic uint8_t *entry);

#endif
