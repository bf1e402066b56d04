/* From what the caller configured to what is in force. */
#ifndef CACHE_SETTINGS_H
#define CACHE_SETTINGS_H

#include <pincache/pincache.h>

/*
 * Copy and check @given, fill in its defaults, and resolve AUTO, starting the kernel monitor if that is the choice.
 * config->backend is left pointing at @backend. Returns 0 or a negative errno.
 */
int settings_resolve(const struct pincache_config *given, struct pincache_config *config,
                     struct pincache_backend *backend);

#endif
