/* The RDMA devices, and whether each registers memory. */
#include <glob.h>
#include <infiniband/verbs.h>
#include <pincache/verbs.h>

#include "checks.h"

static unsigned active_ports(struct ibv_context *context)
{
    struct ibv_device_attr device;
    struct ibv_port_attr port;
    unsigned active = 0;

    if (ibv_query_device(context, &device))
        return 0;
    for (unsigned number = 1; number <= device.phys_port_cnt; number++)
        active += ibv_query_port(context, (uint8_t)number, &port) == 0 && port.state == IBV_PORT_ACTIVE;
    return active;
}

static int try_context(struct ibv_context *context)
{
    struct ibv_pd *const pd = ibv_alloc_pd(context);
    struct pincache *cache;

    if (!pd)
        return -errno;
    int error = pincache_verbs_open(pd, 0, NULL, &cache);
    if (!error)
        error = trial_pin(cache);
    ibv_dealloc_pd(pd);
    return error;
}

static void check_device(struct ibv_device *device)
{
    const char *const name = ibv_get_device_name(device);
    struct ibv_context *const context = ibv_open_device(device);
    const int error = context ? try_context(context) : -errno;
    const unsigned ports = context ? active_ports(context) : 0;

    if (!context) {
        finding("rdma", STATUS_PROBLEM, "%s cannot be opened (%s)", name, strerror(-error));
        finding_remedy("Give this user, or the container, access to /dev/infiniband/%s.", device->dev_name);
    } else if (error) {
        finding("rdma", STATUS_PROBLEM, "%s cannot register a page (%s)", name, strerror(-error));
        finding_remedy("Raise RLIMIT_MEMLOCK with ulimit -l; if that is ample, see what dmesg says of the driver.");
    } else if (!ports) {
        finding("rdma", STATUS_NOTE, "%s registers memory, but has no active port", name);
        finding_remedy("Check the cable, the network interface and, on InfiniBand, the subnet manager.");
    } else {
        finding("rdma", STATUS_OK, "%s registers memory, and has %u active port%s", name, ports, plural(ports, "s"));
    }
    finding_text("device", name);
    finding_flag("works", context && !error);
    if (context)
        ibv_close_device(context);
}

static void explain_absence(void)
{
    glob_t known;

    if (glob("/sys/class/infiniband/*", 0, NULL, &known) == 0) {
        finding("rdma", STATUS_PROBLEM, "the kernel has %s, but libibverbs finds no device",
                strrchr(known.gl_pathv[0], '/') + 1);
        finding_remedy("Install ibverbs-providers, load ib_uverbs, and give a container /dev/infiniband.");
    } else {
        finding("rdma", STATUS_NOTE, "there is no RDMA device");
        finding_remedy("Load the adapter's driver, or make a software device: rdma link add rxe0 type rxe netdev NAME");
    }
    globfree(&known);
    finding_flag("works", false);
}

void check_verbs(void)
{
    struct ibv_device **const devices = ibv_get_device_list(NULL);

    if (!devices || !devices[0])
        explain_absence();
    for (size_t i = 0; devices && devices[i]; i++)
        check_device(devices[i]);
    if (devices)
        ibv_free_device_list(devices);
}
