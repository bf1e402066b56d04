#include "domains.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <pincache/verbs.h>

#include "object.h"
#include "real.h"

_Atomic(struct domain *) domain_buckets[DOMAIN_BUCKETS];

/* Serializes changes to the table, and keeps a cache from being closed while it is flushed. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

/*
 * The child resets the mutex. To lock it before the fork could deadlock: its holder may be closing a cache, and waiting
 * for a lock that libpincache's own fork handlers have taken.
 */
static void reset_in_child(void)
{
    pthread_mutex_init(&mutex, NULL);
}

__attribute__((constructor)) static void prepare_for_fork(void)
{
    pthread_atfork(NULL, NULL, reset_in_child);
}

/*
 * Load the verbs backend from this library's directory. If we linked with it instead, every process would load the
 * system's libibverbs, ahead of the one that the program's own search path leads to.
 */
static __typeof__(pincache_verbs_open) *load_backend(void)
{
    struct object self;
    char path[PATH_MAX];

    if (!object_at(&mutex, &self))
        return NULL;
    const char *const slash = strrchr(self.path, '/');
    snprintf(path, sizeof(path), "%.*s%s", slash ? (int)(slash + 1 - self.path) : 0, self.path, BACKEND_FILE);
    void *const backend = dlopen(path, RTLD_NOW);

    return backend ? dlsym(backend, "pincache_verbs_open") : NULL;
}

static bool fork_init_found;

/*
 * ibv_is_fork_initialized() cannot tell us: on recent kernels it says only that the call is not needed. So we ask
 * libibverbs to mark an unmapped page MADV_DONTFORK. After ibv_fork_init() it calls madvise(), which fails. Before, it
 * does nothing and succeeds.
 */
static void test_for_fork_init(void)
{
    fork_init_found = real()->dontfork_range && real()->dontfork_range((void *)sysconf(_SC_PAGESIZE), 1);
}

/*
 * After ibv_fork_init(), a child lacks the pages of every registered region. With a cache it would also lack pages that
 * the program has deregistered or never registered, so plain callers get no cache then.
 *
 * We test only once, because libibverbs remembers even a mark that failed, and a second test would succeed. The answer
 * cannot change later: the test makes any later ibv_fork_init() fail, as the registration that follows it would anyway.
 */
static bool fork_init_was_called(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, test_for_fork_init);
    return fork_init_found;
}

static bool is_cacheable(enum caller caller, unsigned access)
{
    /* libibverbs refuses these rights without local write, which the cache would add. */
    if (access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC) && !(access & IBV_ACCESS_LOCAL_WRITE))
        return false;
    if (caller == CALLER_PLAIN && (access & REMOTE_RIGHTS || fork_init_was_called()))
        return false;
    if (caller != CALLER_UCX && !real()->redirected) {
        warning("this system does not let libibverbs's symbols be redirected, so plain verbs calls are not cached");
        return false;
    }
    return true;
}

static struct pincache *open_cache(struct ibv_pd *pd, enum caller caller, unsigned access)
{
    __typeof__(pincache_verbs_open) *const open_verbs = load_backend();
    const char *const who = caller == CALLER_UCX ? "ucx" : "verbs";
    struct pincache *cache = NULL;
    char name[IBV_SYSFS_NAME_MAX + 32];

    if (!open_verbs) {
        warning("%s registers memory with no cache, as %s; install pincache again", who, dlerror());
        return NULL;
    }
    snprintf(name, sizeof(name), "%s:%s:%c%c%c%c%s", who, pd->context->device ? pd->context->device->name : "device",
             access & IBV_ACCESS_LOCAL_WRITE ? 'l' : '-', access & IBV_ACCESS_REMOTE_READ ? 'r' : '-',
             access & IBV_ACCESS_REMOTE_WRITE ? 'w' : '-', access & IBV_ACCESS_REMOTE_ATOMIC ? 'a' : '-',
             access & IBV_ACCESS_RELAXED_ORDERING ? ":relaxed" : "");
    const struct pincache_config config = {
        .struct_size = sizeof(config),
        .monitor = caller == CALLER_PLAIN ? PINCACHE_MONITOR_AUTO : PINCACHE_MONITOR_WIDE,
        .name = name,
    };
    const int error = open_verbs(pd, access & IBV_ACCESS_RELAXED_ORDERING, &config, &cache);

    if (error)
        warning("%s registers memory with no cache, as ours did not open (%s); run pincache-info, or give pincache-run "
                "--skip %s",
                who, strerror(-error), who);
    return cache;
}

/*
 * This holds no lock of ours. It takes the dynamic linker's lock, and a constructor that holds that one may call us, so
 * the two could deadlock. If two threads race, each opens a cache, and the loser closes its own.
 */
struct pincache *domain_open_cache(struct domain *domain, enum caller caller, unsigned access)
{
    _Atomic bool *const refused = &domain->refused[caller][access_set(access)];
    struct ibv_pd *const pd = atomic_load_explicit(&domain->pd, memory_order_relaxed);
    struct pincache *winner = NULL;

    if (!pd || atomic_load_explicit(refused, memory_order_relaxed))
        return NULL;
    struct pincache *const cache = is_cacheable(caller, access) ? open_cache(pd, caller, access) : NULL;
    if (!cache) {
        atomic_store_explicit(refused, true, memory_order_relaxed);
        return NULL;
    }
    /* Pairs with domain_cache(). */
    if (atomic_compare_exchange_strong_explicit(&domain->caches[caller][access_set(access)], &winner, cache,
                                                memory_order_acq_rel, memory_order_acquire))
        return cache;
    pincache_close(cache);
    return winner;
}

void domain_add(struct ibv_pd *pd)
{
    pthread_mutex_lock(&mutex);
    struct domain *const first = atomic_load_explicit(domain_bucket(pd), memory_order_relaxed), *domain = first;

    while (domain && atomic_load_explicit(&domain->pd, memory_order_relaxed))
        domain = domain->next;
    if (!domain && (domain = calloc(1, sizeof(*domain)))) {
        domain->next = first;
        /* Pairs with domain_find(). */
        atomic_store_explicit(domain_bucket(pd), domain, memory_order_release);
    }
    if (domain) {
        domain->context = pd->context;
        /* Relaxed is enough: the program synchronizes with any thread to which it hands @pd. */
        atomic_store_explicit(&domain->pd, pd, memory_order_relaxed);
    }
    pthread_mutex_unlock(&mutex);
}

/* Returns false, and keeps the entry, if a cache is busy. A cache that was inherited over a fork is just dropped. */
static bool close_and_forget(struct domain *domain, int (*close_cache)(struct pincache *))
{
    for (size_t caller = 0; caller < CALLER_PASSES; caller++) {
        for (size_t set = 0; set < ACCESS_SETS; set++) {
            /* Pairs with the exchange in domain_open_cache(). */
            struct pincache *const cache = atomic_load_explicit(&domain->caches[caller][set], memory_order_acquire);

            if (cache && close_cache(cache) == -EBUSY)
                return false;
            atomic_store_explicit(&domain->caches[caller][set], NULL, memory_order_relaxed);
            atomic_store_explicit(&domain->refused[caller][set], false, memory_order_relaxed);
        }
    }
    atomic_store_explicit(&domain->pd, NULL, memory_order_relaxed);
    return true;
}

int domain_remove(const struct ibv_pd *pd)
{
    pthread_mutex_lock(&mutex);
    struct domain *const domain = domain_find(pd);
    const int error = !domain ? -ENOENT : close_and_forget(domain, pincache_close) ? 0 : -EBUSY;

    pthread_mutex_unlock(&mutex);
    return error;
}

/* Call with the mutex held. */
static struct domain *first_in_bucket(size_t bucket)
{
    return atomic_load_explicit(&domain_buckets[bucket], memory_order_relaxed);
}

void domains_remove_all(const struct ibv_context *context)
{
    pthread_mutex_lock(&mutex);
    for (size_t bucket = 0; bucket < DOMAIN_BUCKETS; bucket++)
        for (struct domain *domain = first_in_bucket(bucket); domain; domain = domain->next)
            if (domain->context == context)
                close_and_forget(domain, pincache_force_close);
    pthread_mutex_unlock(&mutex);
}

static bool flush(struct domain *domain)
{
    bool any = false;

    for (size_t caller = 0; caller < CALLER_PASSES; caller++) {
        for (size_t set = 0; set < ACCESS_SETS; set++) {
            /* Pairs with the exchange in domain_open_cache(). */
            struct pincache *const cache = atomic_load_explicit(&domain->caches[caller][set], memory_order_acquire);

            any |= cache && pincache_flush(cache) != -ECHILD;
        }
    }
    return any;
}

bool domains_flush(void)
{
    bool any = false;

    pthread_mutex_lock(&mutex);
    for (size_t bucket = 0; bucket < DOMAIN_BUCKETS; bucket++)
        for (struct domain *domain = first_in_bucket(bucket); domain; domain = domain->next)
            any |= flush(domain);
    pthread_mutex_unlock(&mutex);
    return any;
}
