#include "loopback.h"

#include <errno.h>
#include <netinet/in.h>
#include <sched.h>
#include <stdbool.h>
#include <string.h>

/* On Ethernet the address is a GID. An IPv4 one routes to itself even where IPv6 is off, so it is preferred. */
static bool find_gid(struct ibv_context *context, uint8_t port, int count, struct ibv_global_route *route)
{
    bool found = false;

    for (int i = 0; i < count && i <= UINT8_MAX; i++) {
        union ibv_gid gid;
        struct in6_addr ip;

        if (ibv_query_gid(context, port, i, &gid))
            continue;
        memcpy(&ip, gid.raw, sizeof(ip));
        if (IN6_IS_ADDR_V4MAPPED(&ip) || (!found && !IN6_IS_ADDR_UNSPECIFIED(&ip))) {
            *route = (struct ibv_global_route){.dgid = gid, .sgid_index = (uint8_t)i, .hop_limit = 1};
            found = true;
        }
    }
    return found;
}

static bool find_port(struct device *device)
{
    struct ibv_device_attr abilities;
    struct ibv_port_attr state;

    /* iWARP connects only through the connection manager. */
    if (device->context->device->transport_type != IBV_TRANSPORT_IB || ibv_query_device(device->context, &abilities))
        return false;
    for (unsigned number = 1; number <= abilities.phys_port_cnt; number++) {
        const uint8_t port = (uint8_t)number;

        if (ibv_query_port(device->context, port, &state) || state.state != IBV_PORT_ACTIVE)
            continue;
        device->mtu = state.active_mtu;
        device->address = (struct ibv_ah_attr){
            .dlid = state.lid, .port_num = port, .is_global = state.link_layer == IBV_LINK_LAYER_ETHERNET};
        if (!device->address.is_global || find_gid(device->context, port, state.gid_tbl_len, &device->address.grh))
            return true;
    }
    return false;
}

int device_open(struct device *device)
{
    struct ibv_device **const list = ibv_get_device_list(NULL);
    int error = ENODEV;

    *device = (struct device){0};
    for (size_t i = 0; list && list[i] && !device->pd; i++) {
        device->context = ibv_open_device(list[i]);
        if (!device->context) {
            error = errno;
            continue;
        }
        if (find_port(device) && !(device->pd = ibv_alloc_pd(device->context)))
            error = errno;
        if (!device->pd)
            ibv_close_device(device->context);
    }
    if (list)
        ibv_free_device_list(list);
    return device->pd ? 0 : error;
}

void device_close(const struct device *device)
{
    ibv_dealloc_pd(device->pd);
    ibv_close_device(device->context);
}

int device_connect(const struct device *device, struct ibv_qp *qp, uint32_t peer_number, unsigned access)
{
    struct ibv_qp_attr init = {
        .qp_state = IBV_QPS_INIT, .port_num = device->address.port_num, .qp_access_flags = access};
    struct ibv_qp_attr receive = {.qp_state = IBV_QPS_RTR,
                                  .path_mtu = device->mtu,
                                  .dest_qp_num = peer_number,
                                  .ah_attr = device->address,
                                  .max_dest_rd_atomic = 1,
                                  .min_rnr_timer = 12};
    struct ibv_qp_attr send = {
        .qp_state = IBV_QPS_RTS, .timeout = 18, .retry_cnt = 7, .rnr_retry = 7, .max_rd_atomic = 1};
    int error = ibv_modify_qp(qp, &init, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);

    if (!error)
        error = ibv_modify_qp(qp, &receive,
                              IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                  IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    if (!error)
        error = ibv_modify_qp(qp, &send,
                              IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                                  IBV_QP_MAX_QP_RD_ATOMIC);
    return error;
}

int loopback_open(struct loopback *loopback, const struct device *device)
{
    *loopback = (struct loopback){.cq = ibv_create_cq(device->context, 4, NULL, NULL, 0)};
    if (!loopback->cq)
        return errno;

    struct ibv_qp_init_attr wanted = {
        .send_cq = loopback->cq,
        .recv_cq = loopback->cq,
        .cap = {.max_send_wr = 2, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
        .qp_type = IBV_QPT_RC,
        .sq_sig_all = 1,
    };
    loopback->qp = ibv_create_qp(device->pd, &wanted);
    const int error =
        loopback->qp ? device_connect(device, loopback->qp, loopback->qp->qp_num, IBV_ACCESS_REMOTE_WRITE) : errno;
    if (error)
        loopback_close(loopback);
    return error;
}

void loopback_close(const struct loopback *loopback)
{
    if (loopback->qp)
        ibv_destroy_qp(loopback->qp);
    ibv_destroy_cq(loopback->cq);
}

enum ibv_wc_status loopback_write(const struct loopback *loopback, struct keyed from, struct keyed to, uint32_t length)
{
    struct ibv_sge source = {.addr = (uintptr_t)from.addr, .length = length, .lkey = from.key};
    struct ibv_send_wr request = {
        .sg_list = &source,
        .num_sge = 1,
        .opcode = IBV_WR_RDMA_WRITE,
        .wr.rdma = {.remote_addr = (uintptr_t)to.addr, .rkey = to.key},
    };
    struct ibv_send_wr *refused;
    struct ibv_wc completion;
    int count;

    if (ibv_post_send(loopback->qp, &request, &refused))
        return IBV_WC_GENERAL_ERR;
    while ((count = ibv_poll_cq(loopback->cq, 1, &completion)) == 0)
        sched_yield();
    return count < 0 ? IBV_WC_GENERAL_ERR : completion.status;
}
