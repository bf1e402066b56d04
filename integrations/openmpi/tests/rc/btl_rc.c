/*
 * A transport for Open MPI that moves data by real RDMA between two ranks of one machine. Only tests use it.
 *
 * None of the packaged ones does that on Soft-RoCE: openib cannot connect over Ethernet, and ofi takes only providers
 * that copy by address, where a stale key does no harm. This one registers with ibv_reg_mr, through whichever grdma is
 * loaded and with just the rights asked for. So a stale key, a missing right and RLIMIT_MEMLOCK all show.
 */
#include "integrations/openmpi/openmpi.h"

#include <opal/mca/btl/btl.h>
#include <opal/util/proc.h>
#if OPAL_MAJOR_VERSION == 4
#include <opal/mca/pmix/pmix.h>
#define EVERYWHERE OPAL_PMIX_GLOBAL
#define COMPLETES_REMOTELY 0
#else
#define EVERYWHERE PMIX_GLOBAL
#define COMPLETES_REMOTELY MCA_BTL_FLAGS_RDMA_REMOTE_COMPLETION
#endif

#include "link.h"

enum { RANKS = 2, ANY_LENGTH = 1 << 30 };

struct mca_btl_base_endpoint_t {
    struct link link;
};

struct mca_btl_base_registration_handle_t {
    uint32_t lkey, rkey;
};

typedef struct mca_btl_base_endpoint_t endpoint;
typedef mca_btl_base_registration_handle_t keys;

struct registration {
    mca_rcache_base_registration_t base;
    struct ibv_mr *mr;
    keys keys;
};

/* What to call when an RDMA operation completes. */
struct completion {
    mca_btl_base_rdma_completion_fn_t call;
    void *context, *data;
};

/* Every send request's wr_id points to one of these: a packet or, if `done.call` is set, RDMA on `segment`. */
struct operation {
    mca_btl_base_descriptor_t descriptor;
    mca_btl_base_segment_t segment;
    endpoint *peer;
    keys *local;
    struct completion done;
    char packet[PACKET_SIZE];
};

extern mca_btl_base_component_t mca_btl_rc_component;

static mca_btl_base_module_t module;
static mca_rcache_base_module_t *rcache;
static struct device device;
static struct ibv_cq *cq;
static endpoint peers[RANKS];

static int pin(void *context, void *addr, size_t size, mca_rcache_base_registration_t *base)
{
    struct registration *const registration = (struct registration *)base;
    const int32_t asked = base->access_flags;
    const unsigned access =
        (asked & MCA_RCACHE_ACCESS_LOCAL_WRITE ? IBV_ACCESS_LOCAL_WRITE : 0) |
        (asked & MCA_RCACHE_ACCESS_REMOTE_READ ? IBV_ACCESS_REMOTE_READ : 0) |
        (asked & MCA_RCACHE_ACCESS_REMOTE_WRITE ? IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE : 0) |
        (asked & MCA_RCACHE_ACCESS_REMOTE_ATOMIC ? IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_LOCAL_WRITE : 0);

    registration->mr = ibv_reg_mr(context, addr, size, access);
    if (!registration->mr)
        return errno == ENOMEM ? OPAL_ERR_OUT_OF_RESOURCE : OPAL_ERROR;
    registration->keys = (keys){registration->mr->lkey, registration->mr->rkey};
    return OPAL_SUCCESS;
}

static int unpin(void *context, mca_rcache_base_registration_t *base)
{
    (void)context;
    MUST(ibv_dereg_mr(((struct registration *)base)->mr) == 0);
    return OPAL_SUCCESS;
}

/* A failure ends the job. If it were returned, Open MPI would copy the data, and the test would pass without RDMA. */
static keys *register_memory(mca_btl_base_module_t *btl, endpoint *peer, void *addr, size_t size, uint32_t flags)
{
    const int32_t access = (int32_t)flags & MCA_RCACHE_ACCESS_ANY;
    mca_rcache_base_registration_t *base;

    (void)btl, (void)peer;
    MUST(rcache->rcache_register(rcache, addr, size, 0, access, &base) == OPAL_SUCCESS);
    return &((struct registration *)base)->keys;
}

static int deregister_memory(mca_btl_base_module_t *btl, keys *handle)
{
    struct registration *const registration = (void *)((char *)handle - offsetof(struct registration, keys));

    (void)btl;
    return rcache->rcache_deregister(rcache, &registration->base);
}

static struct operation *new_operation(endpoint *peer, size_t length)
{
    struct operation *const operation = calloc(1, sizeof(*operation));

    MUST(operation);
    operation->peer = peer;
    operation->segment = (mca_btl_base_segment_t){.seg_addr.pval = operation->packet, .seg_len = length};
    operation->descriptor.des_segments = &operation->segment;
    operation->descriptor.des_segment_count = 1;
    operation->descriptor.order = MCA_BTL_NO_ORDER;
    return operation;
}

static int post(const struct operation *operation, struct ibv_send_wr *request)
{
    struct ibv_sge bytes = {(uintptr_t)operation->segment.seg_addr.pval, (uint32_t)operation->segment.seg_len,
                            operation->local ? operation->local->lkey : 0};
    struct ibv_send_wr *refused, whole = *request;

    whole.wr_id = (uintptr_t)operation;
    whole.sg_list = &bytes;
    whole.num_sge = 1;
    MUST(ibv_post_send(operation->peer->link.qp, &whole, &refused) == 0);
    return OPAL_SUCCESS;
}

static mca_btl_base_descriptor_t *allocate(mca_btl_base_module_t *btl, endpoint *peer, uint8_t order, size_t size,
                                           uint32_t flags)
{
    struct operation *const operation = new_operation(peer, size);

    (void)btl, (void)order;
    MUST(size <= PACKET_SIZE);
    operation->descriptor.des_flags = flags;
    return &operation->descriptor;
}

static int discard(mca_btl_base_module_t *btl, mca_btl_base_descriptor_t *descriptor)
{
    (void)btl;
    free(descriptor);
    return OPAL_SUCCESS;
}

static mca_btl_base_descriptor_t *pack(mca_btl_base_module_t *btl, endpoint *peer, opal_convertor_t *convertor,
                                       uint8_t order, size_t header, size_t *size, uint32_t flags)
{
    mca_btl_base_descriptor_t *const descriptor = allocate(btl, peer, order, header, flags);
    struct iovec space = {((struct operation *)descriptor)->packet + header, MIN(*size, PACKET_SIZE - header)};
    uint32_t count = 1;

    MUST(opal_convertor_pack(convertor, &space, &count, size) >= 0);
    descriptor->des_segments->seg_len += *size;
    return descriptor;
}

static int send_packet(mca_btl_base_module_t *btl, endpoint *peer, mca_btl_base_descriptor_t *descriptor,
                       mca_btl_base_tag_t tag)
{
    struct operation *const operation = (struct operation *)descriptor;

    (void)btl;
    operation->peer = peer;
    return post(operation,
                &(struct ibv_send_wr){.opcode = IBV_WR_SEND_WITH_IMM, .send_flags = IBV_SEND_INLINE, .imm_data = tag});
}

static int start(endpoint *peer, void *addr, size_t size, keys *local, struct completion done,
                 struct ibv_send_wr *request)
{
    struct operation *const operation = new_operation(peer, size);

    operation->segment.seg_addr.pval = addr;
    operation->local = local;
    operation->done = done;
    return post(operation, request);
}

static int put(mca_btl_base_module_t *btl, endpoint *peer, void *addr, uint64_t there, keys *local, keys *remote,
               size_t size, int flags, int order, mca_btl_base_rdma_completion_fn_t call, void *context, void *data)
{
    (void)btl, (void)flags, (void)order;
    return start(peer, addr, size, local, (struct completion){call, context, data},
                 &(struct ibv_send_wr){.opcode = IBV_WR_RDMA_WRITE, .wr.rdma = {there, remote->rkey}});
}

static int get(mca_btl_base_module_t *btl, endpoint *peer, void *addr, uint64_t there, keys *local, keys *remote,
               size_t size, int flags, int order, mca_btl_base_rdma_completion_fn_t call, void *context, void *data)
{
    (void)btl, (void)flags, (void)order;
    return start(peer, addr, size, local, (struct completion){call, context, data},
                 &(struct ibv_send_wr){.opcode = IBV_WR_RDMA_READ, .wr.rdma = {there, remote->rkey}});
}

static int fetch_and_add(mca_btl_base_module_t *btl, endpoint *peer, void *addr, uint64_t there, keys *local,
                         keys *remote, mca_btl_base_atomic_op_t kind, uint64_t operand, int flags, int order,
                         mca_btl_base_rdma_completion_fn_t call, void *context, void *data)
{
    struct ibv_send_wr request = {.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
                                  .wr.atomic = {there, operand, 0, remote->rkey}};

    (void)btl, (void)order;
    MUST(kind == MCA_BTL_ATOMIC_ADD && !flags);
    return start(peer, addr, sizeof(uint64_t), local, (struct completion){call, context, data}, &request);
}

static int compare_and_swap(mca_btl_base_module_t *btl, endpoint *peer, void *addr, uint64_t there, keys *local,
                            keys *remote, uint64_t old, uint64_t new, int flags, int order,
                            mca_btl_base_rdma_completion_fn_t call, void *context, void *data)
{
    struct ibv_send_wr request = {.opcode = IBV_WR_ATOMIC_CMP_AND_SWP, .wr.atomic = {there, old, new, remote->rkey}};

    (void)btl, (void)flags, (void)order;
    return start(peer, addr, sizeof(uint64_t), local, (struct completion){call, context, data}, &request);
}

static void deliver(const struct ibv_wc *arrival)
{
    const mca_btl_active_message_callback_t *const handler = &mca_btl_base_active_message_trigger[arrival->imm_data];
    mca_btl_base_segment_t segment = {.seg_addr.pval = (void *)arrival->wr_id, .seg_len = arrival->byte_len};
    endpoint *const peer = &peers[(arrival->wr_id - (uintptr_t)peers) / sizeof(peers[0])];
    const mca_btl_base_tag_t tag = (mca_btl_base_tag_t)arrival->imm_data;

#if OPAL_MAJOR_VERSION == 4
    handler->cbfunc(&module, tag, &(mca_btl_base_descriptor_t){.des_segments = &segment, .des_segment_count = 1},
                    handler->cbdata);
#else
    handler->cbfunc(&module, &(mca_btl_base_receive_descriptor_t){peer, &segment, 1, tag, handler->cbdata});
#endif
    link_expect(&peer->link, segment.seg_addr.pval);
}

static void finish(struct operation *operation)
{
    mca_btl_base_descriptor_t *const descriptor = &operation->descriptor;
    const struct completion done = operation->done;
    const bool ours = done.call || descriptor->des_flags & MCA_BTL_DES_FLAGS_BTL_OWNERSHIP;

    if (done.call)
        done.call(&module, operation->peer, operation->segment.seg_addr.pval, operation->local, done.context, done.data,
                  OPAL_SUCCESS);
    else if (descriptor->des_cbfunc)
        descriptor->des_cbfunc(&module, operation->peer, descriptor, OPAL_SUCCESS);
    if (ours)
        free(operation);
}

static int progress(void)
{
    struct ibv_wc completion;

    if (!cq || ibv_poll_cq(cq, 1, &completion) != 1)
        return 0;
    if (completion.status != IBV_WC_SUCCESS)
        link_failed(ibv_wc_status_str(completion.status));
    if (completion.opcode == IBV_WC_RECV)
        deliver(&completion);
    else
        finish((struct operation *)completion.wr_id);
    return 1;
}

static int add_peers(mca_btl_base_module_t *btl, size_t count, opal_proc_t **procs, endpoint **endpoints,
                     opal_bitmap_t *reachable)
{
    (void)btl;
    for (size_t i = 0; i < count; i++) {
        uint32_t *numbers = NULL;
        size_t size = 0;
        int result;

        OPAL_MODEX_RECV(result, &mca_btl_rc_component.btl_version, &procs[i]->proc_name, (void **)&numbers, &size);
        MUST(result == OPAL_SUCCESS && numbers && size == RANKS * sizeof(*numbers) && procs[i]->proc_name.vpid < RANKS);
        endpoints[i] = &peers[procs[i]->proc_name.vpid];
        link_connect(&endpoints[i]->link, &device, numbers[OPAL_PROC_MY_NAME.vpid]);
        opal_bitmap_set_bit(reachable, (int)i);
        free(numbers);
    }
    return OPAL_SUCCESS;
}

static int remove_peers(mca_btl_base_module_t *btl, size_t count, opal_proc_t **procs, endpoint **endpoints)
{
    (void)btl, (void)count, (void)procs, (void)endpoints;
    return OPAL_SUCCESS;
}

static int finalize(mca_btl_base_module_t *btl)
{
    (void)btl;
    mca_rcache_base_module_destroy(rcache);
    for (size_t i = 0; i < RANKS; i++)
        link_close(&peers[i].link);
    MUST(ibv_destroy_cq(cq) == 0);
    cq = NULL;
    /* This fails if the cache has left anything registered. */
    MUST(ibv_dealloc_pd(device.pd) == 0 && ibv_close_device(device.context) == 0);
    return OPAL_SUCCESS;
}

static mca_btl_base_module_t **initialize(int *count, bool progress_threads, bool mpi_threads)
{
    static char name[] = "rc";
    mca_btl_base_module_t **const modules = malloc(sizeof(void *));
    uint32_t numbers[RANKS];
    int result;

    (void)progress_threads, (void)mpi_threads;
    MUST(modules && device_open(&device) == 0);
    cq = ibv_create_cq(device.context, 2048, NULL, NULL, 0);
    rcache = mca_rcache_base_module_create(
        "grdma", NULL, &(mca_rcache_base_resources_t){name, device.pd, sizeof(struct registration), pin, unpin});
    MUST(cq && rcache);
    for (size_t i = 0; i < RANKS; i++) {
        link_open(&peers[i].link, &device, cq);
        numbers[i] = peers[i].link.qp->qp_num;
    }
    OPAL_MODEX_SEND(result, EVERYWHERE, &mca_btl_rc_component.btl_version, numbers, sizeof(numbers));
    MUST(result == OPAL_SUCCESS);
    modules[0] = &module;
    *count = 1;
    return modules;
}

static mca_btl_base_module_t module = {
    .btl_component = &mca_btl_rc_component,
    .btl_eager_limit = PACKET_SIZE,
    .btl_rndv_eager_limit = PACKET_SIZE,
    .btl_max_send_size = PACKET_SIZE,
    .btl_rdma_pipeline_frag_size = ANY_LENGTH,
    .btl_exclusivity = MCA_BTL_EXCLUSIVITY_DEFAULT,
    .btl_flags = MCA_BTL_FLAGS_SEND | MCA_BTL_FLAGS_RDMA | MCA_BTL_FLAGS_ATOMIC_FOPS | MCA_BTL_FLAGS_SINGLE_ADD_PROCS |
                 COMPLETES_REMOTELY,
    .btl_atomic_flags = MCA_BTL_ATOMIC_SUPPORTS_ADD | MCA_BTL_ATOMIC_SUPPORTS_CSWAP,
    .btl_registration_handle_size = sizeof(keys),
    .btl_get_limit = ANY_LENGTH,
    .btl_put_limit = ANY_LENGTH,
    .btl_add_procs = add_peers,
    .btl_del_procs = remove_peers,
    .btl_finalize = finalize,
    .btl_alloc = allocate,
    .btl_free = discard,
    .btl_prepare_src = pack,
    .btl_send = send_packet,
    .btl_put = put,
    .btl_get = get,
    .btl_atomic_fop = fetch_and_add,
    .btl_atomic_cswap = compare_and_swap,
    .btl_register_mem = register_memory,
    .btl_deregister_mem = deregister_memory,
};

mca_btl_base_component_t mca_btl_rc_component = {
    .btl_version = {MCA_BTL_DEFAULT_VERSION("rc")},
    .btl_init = initialize,
    .btl_progress = progress,
};
