/*
 * The caches of each protection domain: one for each kind of caller and set of rights, opened at first use, so that
 * nobody is given a key with a right that they did not ask for.
 *
 * Only domains that came from our ibv_alloc_pd() have caches. A program that got the real ibv_alloc_pd() from dlsym()
 * may have got the real ibv_dealloc_pd() too, and that would fail if we kept idle regions in the domain.
 *
 * The domains are in a hash table, whose readers take no lock. An entry is never freed, only reused, so a walk is
 * always safe. An entry that matches stays valid for the call, as a program may not free a domain while it registers
 * memory there.
 */
#ifndef PRELOAD_DOMAINS_H
#define PRELOAD_DOMAINS_H

#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdbool.h>

#include <pincache/pincache.h>

#include "callers.h"

enum {
    REMOTE_RIGHTS = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
    RIGHTS = IBV_ACCESS_LOCAL_WRITE | REMOTE_RIGHTS,
    ACCESS_SETS = 2 * (RIGHTS + 1), /* with and without relaxed ordering */
    DOMAIN_BUCKETS = 64,
};

struct domain {
    _Atomic(struct ibv_pd *) pd; /* NULL while the entry is unused */
    struct domain *next;
    struct ibv_context *context;
    _Atomic(struct pincache *) caches[CALLER_PASSES][ACCESS_SETS];
    _Atomic bool refused[CALLER_PASSES][ACCESS_SETS]; /* that cache is never to be opened */
};

extern _Atomic(struct domain *) domain_buckets[DOMAIN_BUCKETS];

static inline _Atomic(struct domain *) *domain_bucket(const struct ibv_pd *pd)
{
    return &domain_buckets[(uintptr_t)pd / _Alignof(max_align_t) % DOMAIN_BUCKETS];
}

static inline struct domain *domain_find(const struct ibv_pd *pd)
{
    /* Pairs with the store in domain_add(). */
    struct domain *domain = atomic_load_explicit(domain_bucket(pd), memory_order_acquire);

    while (domain && unlikely(atomic_load_explicit(&domain->pd, memory_order_relaxed) != pd))
        domain = domain->next;
    return domain;
}

static inline unsigned access_set(unsigned access)
{
    return (access & RIGHTS) | (access & IBV_ACCESS_RELAXED_ORDERING ? RIGHTS + 1 : 0);
}

/* The cache for this caller and these flags, or NULL if it is not open. */
static inline struct pincache *domain_cache(struct domain *domain, enum caller caller, unsigned access)
{
    /* Pairs with the exchange in domain_open_cache(). */
    return atomic_load_explicit(&domain->caches[caller][access_set(access)], memory_order_acquire);
}

/* Open the cache that domain_cache() did not find. NULL if such registrations are not to be cached, or cannot be. */
struct pincache *domain_open_cache(struct domain *domain, enum caller caller, unsigned access);

/* Enter @pd in the table. If memory has run out, it stays unknown, and nothing is cached in it. */
void domain_add(struct ibv_pd *pd);

/* Close the caches of @pd and forget it. Return: 0, -ENOENT if it is unknown, or -EBUSY if a proxy is still out. */
int domain_remove(const struct ibv_pd *pd);

/* Close the caches of all the domains of @context, even if proxies are still out, and forget those domains. */
void domains_remove_all(const struct ibv_context *context);

/* Unpin every idle region. Returns whether any cache is open. */
bool domains_flush(void);

#endif
