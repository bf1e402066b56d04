/*
 * The hook provider "pincache": what libfabric loads, and which domains it serves.
 *
 * libfabric's own hooks wrap every object. Ours returns the real fabric and the real domain, and only points them at
 * edited copies of their tables of calls, so no send or receive passes through it. A utility provider such as ofi_rxm
 * opens its core provider's fabric through fi_fabric() too, so the hook also sees the registrations of ofi_rxm.
 */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include <rdma/providers/fi_prov.h>

#include <pincache/pincache.h>

#include "base/compiler.h"
#include "domain.h"
#include "table.h"
#include "warn.h"

struct hooked_fabric {
    TABLE(struct fi_ops_fabric) ops;
    TABLE(struct fi_ops) fid_ops;
    struct fi_ops_fabric *real_ops;
    struct fi_ops *real_fid_ops;
    const char *provider;
};

static struct hooked_fabric *hooked(const struct fid_fabric *fabric)
{
    return CONTAINER_OF(fabric->ops, struct hooked_fabric, ops);
}

/* Whether @provider pins nothing: it copies with the CPU, or it ("ofi_", "off_") registers through another provider. */
static bool needs_no_cache(const char *provider)
{
    static const char *const names[] = {"tcp", "net", "udp", "sockets", "shm", "sm2", "lnx"};

    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        if (strcasecmp(provider, names[i]) == 0)
            return true;
    return strncasecmp(provider, "ofi_", 4) == 0 || strncasecmp(provider, "off_", 4) == 0;
}

/* Why a domain of @provider that was opened with @info cannot share registrations, or NULL if it can. */
static const char *obstacle(const char *provider, const struct fi_info *info)
{
    /* FI_MR_BASIC and FI_MR_SCALABLE, whose names libfabric 2 deprecates. A mode of 0 lets the provider choose. */
    const int basic = 1, scalable = 2, needed = FI_MR_PROV_KEY | FI_MR_VIRT_ADDR;
    const int mode = info->domain_attr ? info->domain_attr->mr_mode : 0;

    /* Other providers may cast a struct fid_mr to a larger struct of their own, and would read beyond a proxy. */
    if (strcasecmp(provider, "verbs") != 0)
        return "the hook serves only the verbs provider";
    if (mode && mode != basic && ((mode & needed) != needed || mode & scalable))
        return "its keys or addresses are the program's choice";
    if (mode & (FI_MR_ENDPOINT | FI_MR_RMA_EVENT | FI_MR_MMU_NOTIFY))
        return "its regions must be bound or refreshed";
    return NULL;
}

static bool variable_is(const char *name, const char *value)
{
    const char *const found = getenv(name);

    return found && strcmp(found, value) == 0;
}

static bool own_cache_is_off(void)
{
    return variable_is("FI_MR_CACHE_MAX_COUNT", "0") || variable_is("FI_MR_CACHE_MONITOR", "disabled");
}

/* Hook @domain if that is possible. Warn if it ends up with no cache, or with both libfabric's and ours. */
static void serve(struct fid_fabric *fabric, const struct fi_info *info, struct fid_domain *domain)
{
    static atomic_flag said_unserved = ATOMIC_FLAG_INIT, said_twice = ATOMIC_FLAG_INIT;
    const char *const provider = hooked(fabric)->provider;
    const char *why = obstacle(provider, info);

    if (!why && !domain_hook(domain, info, fabric->api_version))
        why = "the hook could not be installed";
    if (why && own_cache_is_off())
        warn_once(&said_unserved,
                  "libfabric's %s provider has no registration cache, as its own is off and %s; to keep its own, use "
                  "pincache-run --skip libfabric",
                  provider, why);
    if (!why && !own_cache_is_off())
        warn_once(&said_twice, "libfabric's own cache is on beside ours, and its monitor can lock ours out; set "
                               "FI_MR_CACHE_MAX_COUNT=0 and FI_MR_CACHE_MONITOR=disabled, or use pincache-run");
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain, void *context)
{
    const int error = hooked(fabric)->real_ops->domain(fabric, info, domain, context);

    if (!error)
        serve(fabric, info, *domain);
    return error;
}

static int open_domain2(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain, uint64_t flags,
                        void *context)
{
    const int error = hooked(fabric)->real_ops->domain2(fabric, info, domain, flags, context);

    if (!error)
        serve(fabric, info, *domain);
    return error;
}

static int close_fabric(struct fid *fid)
{
    struct hooked_fabric *const hook = CONTAINER_OF(fid->ops, struct hooked_fabric, fid_ops);
    const int error = hook->real_fid_ops->close(fid);

    if (!error)
        free(hook);
    return error;
}

/* libfabric passes the real fabric in @attr, and its provider as @context. If we fail, it uses the fabric unhooked. */
static int hook_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
    const struct fi_provider *const provider = context;
    struct fid_fabric *const real = attr->fabric;

    *fabric = real;
    /* The fabric is hooked already if FI_HOOK names us twice. */
    if (needs_no_cache(provider->name) || real->ops->domain == open_domain)
        return 0;
    struct hooked_fabric *const hook = calloc(1, sizeof(*hook));
    if (!hook || !TABLE_COPY(&hook->ops, real->ops) || !TABLE_COPY(&hook->fid_ops, real->fid.ops)) {
        free(hook);
        return -FI_ENOMEM;
    }
    hook->provider = provider->name;
    hook->real_ops = real->ops;
    hook->real_fid_ops = real->fid.ops;
    hook->ops.calls.domain = open_domain;
    if (hook->ops.calls.domain2)
        hook->ops.calls.domain2 = open_domain2;
    hook->fid_ops.calls.close = close_fabric;
    real->ops = &hook->ops.calls;
    real->fid.ops = &hook->fid_ops.calls;
    return 0;
}

__attribute__((visibility("default"))) struct fi_provider *fi_prov_ini(void);

struct fi_provider *fi_prov_ini(void)
{
    /* A provider without getinfo is a hook. */
    static struct fi_provider provider = {
        .version = FI_VERSION(PINCACHE_VERSION_MAJOR, PINCACHE_VERSION_MINOR),
        .fi_version = FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION),
        .name = "ofi_hook_pincache",
        .fabric = hook_fabric,
    };

    return &provider;
}
