/* Reliable connections between the ranks of one machine. Any failure ends the process. */
#ifndef RC_LINK_H
#define RC_LINK_H

#include "tools/copy/loopback.h"

/* A packet is sent inline, so only the receiving side needs registered memory. */
enum { PACKET_SIZE = 256, INBOX_PACKETS = 64 };

struct link {
    struct ibv_qp *qp;
    struct ibv_mr *inbox_key;
    char inbox[INBOX_PACKETS][PACKET_SIZE];
};

#define MUST(condition) ((condition) ? (void)0 : link_failed(#condition))
_Noreturn void link_failed(const char *what);

void link_open(struct link *link, const struct device *device, struct ibv_cq *cq);
void link_connect(const struct link *link, const struct device *device, uint32_t peer_number);
void link_close(const struct link *link);

/* Post @packet, a buffer in this link's inbox, as a receive. Its address is the wr_id. */
void link_expect(const struct link *link, const char *packet);

#endif
