#include "fabric/site.h"

#include <stdlib.h>
#include <string.h>

struct fi_info *site_hints(const char *provider, enum fi_ep_type type)
{
    struct fi_info *const hints = fi_allocinfo();

    if (!hints)
        abort();
    hints->fabric_attr->prov_name = strdup(provider);
    hints->ep_attr->type = type;
    hints->mode = FI_CONTEXT | FI_MSG_PREFIX;
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    hints->domain_attr->threading = FI_THREAD_SAFE;
    return hints;
}

int site_open(struct site *site, const struct fi_info *hints, const char *node)
{
    int error = fi_getinfo(fi_version(), node, NULL, node ? FI_SOURCE : 0, hints, &site->info);

    if (!error)
        error = fi_fabric(site->info->fabric_attr, &site->fabric, NULL);
    return error ? error : fi_domain(site->fabric, site->info, &site->domain, NULL);
}

int site_open_fake(struct site *site)
{
    setenv("FI_VERBS_DGRAM_USE_NAME_SERVER", "0", 1);

    struct fi_info *const hints = site_hints("verbs", FI_EP_DGRAM);
    const int error = site_open(site, hints, NULL);

    fi_freeinfo(hints);
    return error;
}

int site_close(struct site *site)
{
    int error = fi_close(&site->domain->fid);

    if (!error)
        error = fi_close(&site->fabric->fid);
    if (!error)
        fi_freeinfo(site->info);
    return error;
}
