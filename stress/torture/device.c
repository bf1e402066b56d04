#include "device.h"

#include <liburing.h>
#include <pincache/uring.h>
#include <pincache/verbs.h>

#include "chaos.h"
#include "tools/copy/loopback.h"

/* Held while a thread reads through the device. Pins and unpins do not take it. */
static pthread_mutex_t transfer_lock = PTHREAD_MUTEX_INITIALIZER;

static int mock_start(void)
{
    return 0;
}

static void mock_stop(void)
{
}

static int mock_pin(void *context, struct pincache_region *region)
{
    region->handle = context;
    return 0;
}

static int mock_unpin(void *context, const struct pincache_region *region)
{
    return region->handle == context ? 0 : -EINVAL;
}

static int mock_open(const struct pincache_config *config, struct pincache **cache)
{
    const struct pincache_backend backend = {
        .struct_size = sizeof(backend),
        .name = "mock",
        .pin = mock_pin,
        .unpin = mock_unpin,
        .flags = PINCACHE_BACKEND_MEMLOCK,
        .max_region_bytes = 40 * PAGE,
    };
    struct pincache_config ours = *config;

    ours.backend = &backend;
    return pincache_open(&ours, cache);
}

const struct backend_kind mock_kind = {"mock", mock_start, mock_open, NULL, mock_stop};

static struct io_uring ring;
static int sink;

static int uring_start(void)
{
    const int error = -io_uring_queue_init(4, &ring, 0);

    if (!error)
        CHECK((sink = memfd_create("sink", MFD_CLOEXEC)) >= 0);
    return error;
}

static void uring_stop(void)
{
    io_uring_queue_exit(&ring);
    close(sink);
}

static int uring_open(const struct pincache_config *config, struct pincache **cache)
{
    return pincache_uring_open(&ring, config, cache);
}

static uint64_t uring_read(const struct pincache_region *region, const void *addr)
{
    struct io_uring_cqe *completion;
    uint64_t word;
    int error;

    pthread_mutex_lock(&transfer_lock);
    io_uring_prep_write_fixed(io_uring_get_sqe(&ring), sink, addr, sizeof(word), 0, pincache_uring_index(region));
    CHECK(io_uring_submit(&ring) == 1);
    while ((error = io_uring_wait_cqe(&ring, &completion)) == -EINTR)
        continue;
    REQUIRE(!error && completion->res == sizeof(word), "P4: io_uring refused a leased buffer");
    io_uring_cqe_seen(&ring, completion);
    CHECK(pread(sink, &word, sizeof(word), 0) == sizeof(word));
    pthread_mutex_unlock(&transfer_lock);
    return word;
}

const struct backend_kind uring_kind = {"io_uring", uring_start, uring_open, uring_read, uring_stop};

static struct device device;
static struct loopback loopback;
static struct ibv_mr *landing;

static int verbs_start(void)
{
    const int error = device_open(&device);

    if (error)
        return error;
    CHECK(loopback_open(&loopback, &device) == 0);
    landing = ibv_reg_mr(device.pd, map_pages(1), PAGE, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    CHECK(landing);
    return 0;
}

static void verbs_stop(void)
{
    char *const page = landing->addr;

    CHECK(ibv_dereg_mr(landing) == 0);
    unmap_pages(page, 1);
    loopback_close(&loopback);
    device_close(&device);
}

static int verbs_open(const struct pincache_config *config, struct pincache **cache)
{
    return pincache_verbs_open(device.pd, 0, config, cache);
}

static uint64_t verbs_read(const struct pincache_region *region, const void *addr)
{
    const struct keyed from = {addr, pincache_verbs_mr(region)->lkey}, to = {landing->addr, landing->rkey};
    uint64_t word;

    pthread_mutex_lock(&transfer_lock);
    REQUIRE(loopback_write(&loopback, from, to, sizeof(word)) == IBV_WC_SUCCESS, "P4: the device refused a leased key");
    memcpy(&word, landing->addr, sizeof(word));
    pthread_mutex_unlock(&transfer_lock);
    return word;
}

const struct backend_kind verbs_kind = {"verbs", verbs_start, verbs_open, verbs_read, verbs_stop};
