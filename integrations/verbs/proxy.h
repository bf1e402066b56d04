/*
 * Proxies: the struct ibv_mr that a caller gets for a cached registration, with the address and length it asked for.
 *
 * They come from a magazine allocator: each thread has a short free list, its magazine, which it refills from and
 * spills to a shared depot. The depot's chunks are never unmapped, so a proxy is recognized by its address alone. We
 * thus read no byte of a real region, and need no marker in a proxy's public fields.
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
    /* Zeros, where a provider keeps its private fields. mlx5 reads the rights there when it binds a window. */
    char private_fields[48];
    struct pincache_lease *lease; /* NULL once ibv_rereg_mr() has given the proxy a region of its own */
    struct ibv_mr *own;           /* that region */
    struct proxy *next;           /* while it is free */
    unsigned access;
};

enum { FIRST_CHUNK = 2048, MAGAZINE = 64 };

/* A thread's free proxies. It starts with no vacancies, so its first use takes a slow path, which sets a destructor. */
struct magazine {
    struct proxy *first;
    unsigned vacancies; /* how many more proxies it may take */
};

extern struct proxy first_chunk[FIRST_CHUNK];
extern THREAD_LOCAL struct magazine magazine;

/* The slow paths of proxy_of(), proxy_alloc() and proxy_free(). */
bool proxy_in_later_chunk(const struct ibv_mr *mr);
bool magazine_refill(void);
void magazine_make_vacancies(void);

/* @mr as a proxy, or NULL if it is a real region. */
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
    magazine.vacancies++;
    return proxy;
}

/* Any thread may free a proxy. */
static inline void proxy_free(struct proxy *proxy)
{
    if (unlikely(!magazine.vacancies))
        magazine_make_vacancies();
    proxy->next = magazine.first;
    magazine.first = proxy;
    magazine.vacancies--;
}

#endif
