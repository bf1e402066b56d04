/* Moving one chunk of the file through leased memory. */
#ifndef COPY_TRANSPORT_H
#define COPY_TRANSPORT_H

#include <liburing.h>
#include <pincache/pincache.h>

#include "files.h"
#include "loopback.h"

enum backend { BACKEND_AUTO, BACKEND_VERBS, BACKEND_URING };
enum { MAX_LANES = 64 };

/* What one thread uses. With verbs, all share one cache. With io_uring, each has a ring and the cache of that ring. */
struct lane {
    struct pincache *cache;
    struct loopback loopback;
    struct io_uring ring;
};

struct transport {
    enum backend backend;
    char description[128];
    size_t chunk_size, buffer_size;
    struct device device;
    unsigned lane_count, cache_count; /* the distinct caches are those of the first lanes */
    struct lane lanes[MAX_LANES];
};

struct chunk {
    const struct files *files;
    uint64_t offset;
    size_t length;
    char *buffer;   /* of buffer_size bytes */
    unsigned flags; /* PINCACHE_UNCACHED or 0 */
};

bool transport_open(struct transport *transport, enum backend backend, unsigned lanes, struct problem *problem);
void transport_close(struct transport *transport);
bool transport_copy(const struct transport *transport, struct lane *lane, const struct chunk *chunk,
                    struct problem *problem);

/* Hits and pins, summed over the caches, and their max_bytes. */
struct pincache_stats transport_stats(const struct transport *transport);

#endif
