#include "proxy.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>

#include <pincache/fabric.h>

enum { MAX_SPARES = 64 };

THREAD_LOCAL struct spares proxy_spares;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_key_t exit_key;
static bool have_exit_key;

static struct fid *real_fid(const struct fid *fid)
{
    return &pincache_fabric_mr(pincache_lease_region(((const struct proxy *)fid)->lease))->fid;
}

static int close_proxy(struct fid *fid)
{
    struct proxy *const proxy = (struct proxy *)fid;
    struct pincache_lease *const lease = proxy->lease;

    if (likely(proxy_spares.vacancies)) {
        proxy_spares.vacancies--;
        proxy->next = proxy_spares.first;
        proxy_spares.first = proxy;
    } else {
        free(proxy);
    }
    pincache_release(lease);
    return 0;
}

static int bind_proxy(struct fid *fid, struct fid *other, uint64_t flags)
{
    struct fid *const real = real_fid(fid);

    return real->ops->bind(real, other, flags);
}

static int control_proxy(struct fid *fid, int command, void *argument)
{
    return fi_control(real_fid(fid), command, argument);
}

static int open_proxy_ops(struct fid *fid, const char *name, uint64_t flags, void **ops, void *context)
{
    return fi_open_ops(real_fid(fid), name, flags, ops, context);
}

/* Runs at a thread's exit. If a later destructor closes a proxy, it finds no vacancy and frees the proxy. */
static void free_spares(void *unused)
{
    (void)unused;
    while (proxy_spares.first) {
        struct proxy *const proxy = proxy_spares.first;

        proxy_spares.first = proxy->next;
        free(proxy);
    }
    proxy_spares.vacancies = 0;
}

static void create_exit_key(void)
{
    have_exit_key = pthread_key_create(&exit_key, free_spares) == 0;
}

struct proxy *proxy_allocate(void)
{
    static struct fi_ops ops = {
        .size = sizeof(ops),
        .close = close_proxy,
        .bind = bind_proxy,
        .control = control_proxy,
        .ops_open = open_proxy_ops,
    };
    struct proxy *const proxy = malloc(sizeof(*proxy));

    if (!proxy)
        return NULL;
    proxy->mr.fid = (struct fid){.fclass = FI_CLASS_MR, .ops = &ops};
    /* The thread has no spares here. It gets vacancies only once the destructor that frees its spares is set. */
    pthread_once(&once, create_exit_key);
    if (!proxy_spares.vacancies && have_exit_key && pthread_setspecific(exit_key, &proxy_spares) == 0)
        proxy_spares.vacancies = MAX_SPARES;
    return proxy;
}
