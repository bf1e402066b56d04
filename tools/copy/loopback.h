/* An RDMA device, and queue pairs on it that are connected to themselves. Calls return 0 or a positive errno. */
#ifndef COPY_LOOPBACK_H
#define COPY_LOOPBACK_H

#include <infiniband/verbs.h>

struct device {
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_ah_attr address; /* of its own port */
    enum ibv_mtu mtu;
};

/* The first device that has an active port. ENODEV if there is none. */
int device_open(struct device *device);
void device_close(const struct device *device);

/* Connect the new @qp to the queue pair @peer_number on the same device, which may be @qp itself. */
int device_connect(const struct device *device, struct ibv_qp *qp, uint32_t peer_number, unsigned access);

struct loopback {
    struct ibv_cq *cq;
    struct ibv_qp *qp;
};

int loopback_open(struct loopback *loopback, const struct device *device);
void loopback_close(const struct loopback *loopback);

/* One side of a transfer: an address and its local or remote key. */
struct keyed {
    const void *addr;
    uint32_t key;
};

/* Post one RDMA write and wait for it. After a failure the queue pair cannot be used again. */
enum ibv_wc_status loopback_write(const struct loopback *loopback, struct keyed from, struct keyed to, uint32_t length);

#endif
