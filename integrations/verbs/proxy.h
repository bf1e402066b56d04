/*
 * Proxies: the struct ibv_mr that a caller gets for a cached registration, with the address and length it asked for.
 *
 * They come from a magazine allocator over chunks that are never unmapped. A proxy is recognised by its address alone,
 * so no byte of a real region is read, and every public field of a proxy can have its true value.
 */
#ifndef PRELOAD_PROXY_H
#define PRELOAD_PROXY_H

#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdbool.h>

#include <pincache/pincache.h>

#include "base/compiler.h"

struct proxy {
    _Alignas(2 * CACHE_LINE) struct ibv_mr mr;
    /* Zeros, where a provider keeps its private fields. mlx5 reads them to refuse a window without MW_BIND. */
    char private_fields[48];
    struct pincache_lease *lease; /* NULL once ibv_rereg_mr() has given the proxy a region of its own */
    struct ibv_mr *own;
    struct proxy *next; /* while it is free */
    unsigned access;
};

enum { FIRST_CHUNK = 2048, MAGAZINE = 64 };

/* A thread's free proxies. It starts with no room, so that its first use arms the destructor that empties it. */
struct magazine {
    struct proxy *first;
    unsigned room;
};

extern struct proxy first_chunk[FIRST_CHUNK];
extern THREAD_LOCAL struct magazine magazine;

bool proxy_in_later_chunk(const struct ibv_mr *mr);
bool magazine_refill(void);
void magazine_make_room(void);

static inline struct proxy *proxy_of(struct ibv_mr *mr)
{
    const bool ours = (uintptr_t)mr - (uintptr_t)first_chunk < sizeof(first_chunk) || proxy_in_later_chunk(mr);

    return ours ? (struct proxy *)mr : NULL;
}

/* NULL if memory ran out. */
static inline struct proxy *proxy_alloc(void)
{
    if (unlikely(!magazine.first) && !magazine_refill())
        return NULL;
    struct proxy *const proxy = magazine.first;

    magazine.first = proxy->next;
    magazine.room++;
    return proxy;
}

/* Any thread may free a proxy. */
static inline void proxy_free(struct proxy *proxy)
{
    if (unlikely(!magazine.room))
        magazine_make_room();
    proxy->next = magazine.first;
    magazine.first = proxy;
    magazine.room--;
}

#endif
