/*
 * A rendezvous protocol between two processes. The receiver is a progress thread, which never waits for the cache.
 *
 *     sender                                     receiver
 *     lease a piece        -- offer: key -->     lease a place for it, asynchronously
 *                          <-- RDMA read --      read it when the lease comes
 *     end the lease        <-- done --           check it, and end the lease
 *
 * Some messages are longer than either side may pin. The sender unmaps each without telling the cache.
 *
 * Exit status: 0, 1 on a failure, or 3 if there is no RDMA device.
 */
#include <errno.h>
#include <poll.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <pincache/verbs.h>

#include "../tools/copy/loopback.h"

enum { MESSAGES = 8, PIECE = 64 * 1024, MAX_PIECES = 8, SENDER_LIMIT = 6 * PIECE, RECEIVER_LIMIT = 3 * PIECE };

/* The sender's offer of one piece. The receiver sends it back to say that it is done. */
struct offer {
    struct pincache_verbs_keys keys;
    const char *message;
    size_t offset;
    char contents; /* the value of every byte, for the receiver to check */
};

/* A piece on its way to the receiver's inbox. */
struct piece {
    struct offer offer;
    struct pincache_lease *lease;
};

/* This process's end of the connection. */
static struct device device;
static struct pincache *cache;
static struct ibv_comp_channel *channel;
static struct ibv_cq *cq;
static struct ibv_qp *qp;
static int peer; /* a socket, for all but the data */
static char *inbox;
static unsigned pieces, deferred;

/* @error is 0 or a positive errno. */
static void must(int error, const char *what)
{
    if (!error)
        return;
    fprintf(stderr, "progress_thread: cannot %s: %s\n", what, strerror(error));
    exit(1);
}

/* For calls that return NULL and set errno. */
static void *must_exist(void *object, const char *what)
{
    must(object ? 0 : errno ? errno : EIO, what);
    return object;
}

static char *map(size_t length)
{
    char *const memory = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    return must_exist(memory == MAP_FAILED ? NULL : memory, "map a buffer");
}

static void send_to_peer(const void *data, size_t size)
{
    must(send(peer, data, size, MSG_NOSIGNAL) < 0 ? errno : 0, "reach the other process");
}

/* Returns false if the other process has gone. */
static bool receive_from_peer(void *data, size_t size)
{
    return recv(peer, data, size, 0) == (ssize_t)size;
}

/* The sender may block. It offers pieces until the cache has no quota left, and then waits for one to be done. */
static void send_message(const char *message, size_t length, bool last_use)
{
    for (size_t offset = 0, in_flight = 0; offset < length || in_flight;) {
        struct offer offer = {.message = message, .offset = offset, .contents = message[0]};
        int error = -EAGAIN;

        if (offset < length)
            error = pincache_verbs_acquire(cache, message + offset, PIECE, PINCACHE_REMOTE_READ, &offer.keys);
        if (!error) {
            send_to_peer(&offer, sizeof(offer));
            offset += PIECE, in_flight++, pieces++;
            continue;
        }
        must(error == -EAGAIN && in_flight ? 0 : -error, "register a piece");
        must(receive_from_peer(&offer, sizeof(offer)) ? 0 : EPIPE, "hear from the receiver");
        in_flight--;
        /*
         * A release keeps the key valid for the next hit. A revoke kills it at once, unless the region has other
         * leases: the result is then -EBUSY, and the key dies after the last of them.
         */
        if (!last_use)
            pincache_release(offer.keys.lease);
        else if ((error = pincache_revoke(offer.keys.lease)) != -EBUSY)
            must(-error, "revoke a key");
    }
}

static void run_sender(void)
{
    for (int i = 0; i < MESSAGES; i++) {
        const size_t length = (size_t)PIECE << i % 4;
        char *const message = memset(map(length), 'a' + i, length);

        send_message(message, length, false);
        send_message(message, length, i % 2);
        /* The next message often gets this address, and a stale key would then deliver this one's bytes. */
        munmap(message, length);
    }
}

/* The piece has its lease. This runs at once after a hit, and inside pincache_progress() after a miss. */
static void read_piece(void *context, int error, struct pincache_lease *lease)
{
    struct piece *const piece = context;
    const struct offer *const offer = &piece->offer;

    must(-error, "register the inbox");
    piece->lease = lease;
    struct ibv_sge place = {(uintptr_t)(inbox + offer->offset), PIECE,
                            pincache_verbs_mr(pincache_lease_region(lease))->lkey};
    struct ibv_send_wr *refused, request = {.wr_id = (uintptr_t)piece,
                                            .sg_list = &place,
                                            .num_sge = 1,
                                            .opcode = IBV_WR_RDMA_READ,
                                            .wr.rdma = {(uintptr_t)(offer->message + offer->offset), offer->keys.rkey}};
    must(ibv_post_send(qp, &request, &refused), "post a read");
}

/* There is no queue of our own: a request that lacks quota waits in the cache. */
static void accept_offer(const struct offer *offer)
{
    struct piece *const piece = must_exist(malloc(sizeof(*piece)), "allocate");
    struct pincache_lease *lease = NULL;

    piece->offer = *offer;
    const int result =
        pincache_acquire_async(cache, inbox + offer->offset, PIECE, PINCACHE_LOCAL_WRITE, read_piece, piece, &lease);
    if (result == -EINPROGRESS)
        deferred++;
    else
        read_piece(piece, result, lease);
}

static void finish_piece(const struct ibv_wc *completion)
{
    struct piece *const piece = (struct piece *)(uintptr_t)completion->wr_id;
    char *const bytes = inbox + piece->offer.offset;

    /* A read that failed completes too, and its lease must end like any other. */
    pincache_release(piece->lease);
    must(completion->status == IBV_WC_SUCCESS ? 0 : EIO, "complete a read");
    must(*bytes == piece->offer.contents && !memcmp(bytes, bytes + 1, PIECE - 1) ? 0 : EBADMSG, "get the right bytes");
    memset(bytes, 0, PIECE);
    send_to_peer(&piece->offer, sizeof(piece->offer));
    free(piece);
    pieces++;
}

/* The progress loop. Its only wait is the poll(). */
static void run_receiver(void)
{
    enum { PEER, CHANNEL, CACHE, DESCRIPTORS };
    struct pollfd ready[DESCRIPTORS] = {{peer, POLLIN, 0}, {channel->fd, POLLIN, 0}, {pincache_fd(cache), POLLIN, 0}};
    struct ibv_wc completion;
    struct offer offer;
    void *unused;

    inbox = map((size_t)MAX_PIECES * PIECE);
    for (;;) {
        /* The channel signals only completions that come after the arming, so arm first and then drain the queue. */
        must(ibv_req_notify_cq(cq, 0), "arm the completion queue");
        while (ibv_poll_cq(cq, 1, &completion) == 1)
            finish_piece(&completion);
        if (poll(ready, DESCRIPTORS, -1) < 0)
            continue;
        if (ready[CHANNEL].revents && ibv_get_cq_event(channel, &cq, &unused) == 0)
            ibv_ack_cq_events(cq, 1);
        if (ready[CACHE].revents)
            pincache_progress(cache, MAX_PIECES);
        if (ready[PEER].revents && !receive_from_peer(&offer, sizeof(offer)))
            return;
        if (ready[PEER].revents)
            accept_offer(&offer);
    }
}

static void open_connection(size_t max_bytes)
{
    const struct pincache_config config = {.struct_size = sizeof(config), .max_bytes = max_bytes};
    uint32_t peer_number;

    must(-pincache_verbs_open(device.pd, 0, &config, &cache), "open the cache");
    channel = must_exist(ibv_create_comp_channel(device.context), "create a completion channel");
    cq = must_exist(ibv_create_cq(device.context, MAX_PIECES, NULL, channel, 0), "create a completion queue");
    struct ibv_qp_init_attr wanted = {.send_cq = cq,
                                      .recv_cq = cq,
                                      .cap = {.max_send_wr = MAX_PIECES, .max_send_sge = 1},
                                      .qp_type = IBV_QPT_RC,
                                      .sq_sig_all = 1};
    qp = must_exist(ibv_create_qp(device.pd, &wanted), "create a queue pair");
    send_to_peer(&qp->qp_num, sizeof(qp->qp_num));
    must(receive_from_peer(&peer_number, sizeof(peer_number)) ? 0 : EPIPE, "hear from the other process");
    must(device_connect(&device, qp, peer_number, IBV_ACCESS_REMOTE_READ), "connect the queue pair");
}

/* The cache closes after the queue pair and before the protection domain. */
static void close_connection(const char *role)
{
    struct pincache_stats stats = {.struct_size = sizeof(stats)};

    pincache_get_stats(cache, &stats);
    printf("%s: %u pieces, %u of them deferred; %llu hits, %llu registrations\n", role, pieces, deferred,
           (unsigned long long)stats.hits, (unsigned long long)stats.pins);
    ibv_destroy_qp(qp);
    ibv_destroy_cq(cq);
    ibv_destroy_comp_channel(channel);
    must(-pincache_close(cache), "close the cache");
    device_close(&device);
}

int main(void)
{
    int ends[2], status = 0;

    must(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) ? errno : 0, "make a pair of sockets");
    const pid_t child = fork();
    const bool sender = child == 0;
    must(child < 0 ? errno : 0, "start the sender");
    peer = ends[sender];
    close(ends[!sender]);

    const int error = device_open(&device);
    if (error == ENODEV) {
        if (!sender)
            fputs("progress_thread: there is no RDMA device; scripts/softroce-run provides one\n", stderr);
        return 3;
    }
    must(error, "open the RDMA device");
    open_connection(sender ? SENDER_LIMIT : RECEIVER_LIMIT);
    (sender ? run_sender : run_receiver)();
    close_connection(sender ? "sender" : "receiver");
    return !sender && (waitpid(child, &status, 0) < 0 || status);
}
