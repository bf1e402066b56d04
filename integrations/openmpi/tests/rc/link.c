#include "link.h"

#include <stdio.h>
#include <unistd.h>

void link_failed(const char *what)
{
    fprintf(stderr, "btl rc: failed: %s\n", what);
    _exit(2);
}

void link_expect(const struct link *link, const char *packet)
{
    struct ibv_sge space = {(uintptr_t)packet, PACKET_SIZE, link->inbox_key->lkey};
    struct ibv_recv_wr *refused, request = {.wr_id = (uintptr_t)packet, .sg_list = &space, .num_sge = 1};

    MUST(ibv_post_recv(link->qp, &request, &refused) == 0);
}

void link_open(struct link *link, const struct device *device, struct ibv_cq *cq)
{
    const struct ibv_qp_cap depths = {.max_send_wr = 512,
                                      .max_recv_wr = INBOX_PACKETS,
                                      .max_send_sge = 1,
                                      .max_recv_sge = 1,
                                      .max_inline_data = PACKET_SIZE};
    struct ibv_qp_init_attr kind = {
        .send_cq = cq, .recv_cq = cq, .cap = depths, .qp_type = IBV_QPT_RC, .sq_sig_all = 1};

    link->qp = ibv_create_qp(device->pd, &kind);
    link->inbox_key = ibv_reg_mr(device->pd, link->inbox, sizeof(link->inbox), IBV_ACCESS_LOCAL_WRITE);
    MUST(link->qp && link->inbox_key);
}

void link_connect(const struct link *link, const struct device *device, uint32_t peer_number)
{
    const unsigned access = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

    MUST(device_connect(device, link->qp, peer_number, access) == 0);
    for (size_t i = 0; i < INBOX_PACKETS; i++)
        link_expect(link, link->inbox[i]);
}

void link_close(const struct link *link)
{
    MUST(ibv_destroy_qp(link->qp) == 0 && ibv_dereg_mr(link->inbox_key) == 0);
}
