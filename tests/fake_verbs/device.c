/* The fake device: one InfiniBand port that is up, and queues that can be made but not used. */
#include "internal.h"

#include <limits.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#undef ibv_query_port

/* Only the newest headers declare this one. */
/* NOLINTNEXTLINE(readability-redundant-declaration) */
int ibv_query_port_speed(struct ibv_context *context, uint32_t port_num, uint64_t *port_speed);

/* librdmacm's calls, declared here so that its headers are not needed. */
struct ibv_context **rdma_get_devices(int *count);
void rdma_free_devices(struct ibv_context **list);
void *rdma_create_event_channel(void);
int rdma_create_id(void);
int rdma_getaddrinfo(void);

static struct {
    struct ibv_device device;
    char private_part[256]; /* libmlx5 and libefa look here to see whether a device is theirs */
} fake = {{
              .node_type = IBV_NODE_CA,
              .transport_type = IBV_TRANSPORT_IB,
              .name = "fake0",
              .dev_name = "fake0",
              .dev_path = "/nonexistent",
              .ibdev_path = "/nonexistent",
          },
          {0}};

/* A verbs FI_EP_DGRAM domain would otherwise start a name server, which listens on a TCP port. */
__attribute__((constructor)) static void keep_libfabric_off_the_network(void)
{
    setenv("FI_VERBS_DGRAM_USE_NAME_SERVER", "0", 1);
}

struct ibv_device **ibv_get_device_list(int *num_devices)
{
    static struct ibv_device *list[] = {&fake.device, NULL};

    if (num_devices)
        *num_devices = 1;
    return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
    (void)list;
}

__be64 ibv_get_device_guid(struct ibv_device *device)
{
    (void)device;
    return 1;
}

/* With an index, UCX would ask the kernel about the device. */
int ibv_get_device_index(struct ibv_device *device)
{
    (void)device;
    return -1;
}

/* The context has none of the extended operations, so the inline functions of verbs.h fall back or fail. */
struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    struct verbs_context *const extended = calloc(1, sizeof(*extended));

    if (!extended)
        return NULL;
    extended->sz = sizeof(*extended);
    extended->context = (struct ibv_context){.device = device,
                                             .cmd_fd = -1,
                                             .async_fd = eventfd(0, EFD_CLOEXEC),
                                             .num_comp_vectors = 1,
                                             .abi_compat = __VERBS_ABI_IS_EXTENDED};
    return &extended->context;
}

int ibv_close_device(struct ibv_context *context)
{
    close(context->async_fd);
    free(verbs_get_ctx(context));
    return 0;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
    const struct fake_verbs_settings settings = regions_settings();

    *device_attr = (struct ibv_device_attr){
        .fw_ver = "0",
        .node_guid = ibv_get_device_guid(context->device),
        .max_mr_size = settings.max_mr_size ? settings.max_mr_size : UINT64_MAX,
        .max_mr = settings.max_mr ? (int)settings.max_mr : INT_MAX,
        .page_size_cap = (uint64_t)sysconf(_SC_PAGESIZE),
        .max_qp = 1024,
        .max_qp_wr = 16384,
        .max_sge = 16,
        .max_cq = 1024,
        .max_cqe = 65536,
        .max_pd = 1024,
        .max_qp_rd_atom = 16,
        .max_qp_init_rd_atom = 16,
        .max_ah = 1024,
        .max_pkeys = 1,
        .phys_port_cnt = 1,
    };
    return settings.query_error;
}

int ibv_query_port(struct ibv_context *context, uint8_t port_num, struct _compat_ibv_port_attr *port_attr)
{
    const struct ibv_port_attr port = {
        .state = IBV_PORT_ACTIVE,
        .max_mtu = IBV_MTU_4096,
        .active_mtu = IBV_MTU_4096,
        .gid_tbl_len = 1,
        .max_msg_sz = 1U << 30,
        .pkey_tbl_len = 1,
        .lid = 1,
        .active_width = 2,  /* 4x */
        .active_speed = 32, /* EDR */
        .phys_state = 5,    /* link up */
        .link_layer = IBV_LINK_LAYER_INFINIBAND,
    };

    (void)context;
    /* The struct of this symbol version ends with `flags`. */
    memcpy(port_attr, &port, offsetof(struct ibv_port_attr, flags) + sizeof(port.flags));
    return port_num == 1 ? 0 : EINVAL;
}

int ibv_query_port_speed(struct ibv_context *context, uint32_t port_num, uint64_t *port_speed)
{
    (void)context;
    *port_speed = 1000; /* in units of 100 Mb/s */
    return port_num == 1 ? 0 : EINVAL;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port_num, int index, union ibv_gid *gid)
{
    (void)context;
    *gid = (union ibv_gid){.raw = {0xfe, 0x80, [15] = 1}};
    return port_num == 1 && index == 0 ? 0 : -1;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
    (void)context;
    *pkey = 0xffff;
    return port_num == 1 && index == 0 ? 0 : -1;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    struct ibv_pd *const pd = calloc(1, sizeof(*pd));

    if (pd)
        pd->context = context;
    return pd;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
    if (regions_any_in(pd))
        return errno = EBUSY;
    free(pd);
    return 0;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context, struct ibv_comp_channel *channel,
                             int comp_vector)
{
    struct ibv_cq *const cq = malloc(sizeof(*cq));

    (void)comp_vector;
    if (cq)
        *cq = (struct ibv_cq){.context = context, .channel = channel, .cq_context = cq_context, .cqe = cqe};
    return cq;
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
    free(cq);
    return 0;
}

/* libfabric looks for the longest inline send by doubling it until this call fails. */
struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
    if (qp_init_attr->cap.max_inline_data > 256) {
        errno = EINVAL;
        return NULL;
    }
    struct ibv_qp *const qp = malloc(sizeof(*qp));
    if (qp)
        *qp = (struct ibv_qp){.context = pd->context, .pd = pd, .qp_num = 2, .qp_type = qp_init_attr->qp_type};
    return qp;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
    free(qp);
    return 0;
}

int ibv_query_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
    (void)qp;
    (void)ece;
    return errno = EOPNOTSUPP;
}

static struct ibv_context *contexts[2];

static void open_shared_context(void)
{
    contexts[0] = ibv_open_device(&fake.device);
}

struct ibv_context **rdma_get_devices(int *count)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, open_shared_context);
    if (count)
        *count = 1;
    return contexts;
}

void rdma_free_devices(struct ibv_context **list)
{
    (void)list;
}

struct ibv_pd *fake_verbs_pd(void)
{
    return ibv_alloc_pd(rdma_get_devices(NULL)[0]);
}

/* There is no connection manager. These three ignore their arguments. */
void *rdma_create_event_channel(void)
{
    errno = ENODEV;
    return NULL;
}

int rdma_create_id(void)
{
    errno = ENODEV;
    return -1;
}

int rdma_getaddrinfo(void)
{
    errno = ENODEV;
    return -1;
}
