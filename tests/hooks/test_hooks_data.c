/* The hooks as a monitor, with real pins: after every loss, a transfer lands in the new pages. */
#include <liburing.h>
#include <pincache/uring.h>
#include <pincache/verbs.h>
#include <sys/shm.h>

#include "losses.h"
#include "tools/copy/loopback.h"

static const enum pincache_monitor monitors[] = {PINCACHE_MONITOR_HOOKS, PINCACHE_MONITOR_WIDE};

static struct io_uring ring;
static struct device device;
static struct loopback loopback;
static char source[MAX_LOSS_SIZE];

static void fill_by_uring(struct pincache *cache, char *buffer, size_t length, char byte)
{
    const int file = memfd_create("source", 0);
    struct io_uring_cqe *completion;
    struct pincache_lease *lease;

    memset(source, byte, length);
    CHECK(write(file, source, length) == (ssize_t)length);
    CHECK(pincache_acquire(cache, buffer, length, PINCACHE_LOCAL_WRITE, &lease) == 0);
    io_uring_prep_read_fixed(io_uring_get_sqe(&ring), file, buffer, (unsigned)length, 0,
                             pincache_uring_index(pincache_lease_region(lease)));
    CHECK(io_uring_submit(&ring) == 1 && io_uring_wait_cqe(&ring, &completion) == 0 && completion->res == (int)length);
    io_uring_cqe_seen(&ring, completion);
    pincache_release(lease);
    close(file);
}

static void fill_by_verbs(struct pincache *cache, char *buffer, size_t length, char byte)
{
    struct pincache_lease *from, *to;

    memset(source, byte, length);
    CHECK(pincache_acquire(cache, source, length, PINCACHE_UNCACHED, &from) == 0);
    CHECK(pincache_acquire(cache, buffer, length, PINCACHE_REMOTE_WRITE, &to) == 0);
    const struct keyed local = {source, pincache_verbs_mr(pincache_lease_region(from))->lkey};
    const struct keyed remote = {buffer, pincache_verbs_mr(pincache_lease_region(to))->rkey};
    CHECK(loopback_write(&loopback, local, remote, (uint32_t)length) == IBV_WC_SUCCESS);
    pincache_release(from);
    pincache_release(to);
}

/* io_uring refuses System V memory before Linux 6.5. */
static bool pins_segments(struct pincache *cache)
{
    const int id = shmget(IPC_PRIVATE, PAGE, 0600);
    const void *const segment = shmat(id, NULL, 0);
    struct pincache_lease *lease;

    CHECK(shmctl(id, IPC_RMID, NULL) == 0);
    const int error = pincache_acquire(cache, segment, PAGE, PINCACHE_UNCACHED, &lease);
    CHECK(error == 0 || error == -EOPNOTSUPP);
    if (!error)
        pincache_release(lease);
    CHECK(shmdt(segment) == 0);
    return !error;
}

static void run_losses_and_close(struct pincache *cache, fill_function *fill, enum pincache_monitor monitor)
{
    const struct trial trial = {cache, fill, NULL};
    const bool segments = pins_segments(cache);

    assert_int_equal(stats_of(cache).monitor, monitor);
    for (const struct loss *loss = losses; loss->name; loss++) {
        if (!segments && strstr(loss->name, "shm"))
            continue;
        printf("%s\n", loss->name);
        loss->run(&trial, loss->variant);
    }
    assert_int_equal(pincache_close(cache), 0);
}

TEST(test_data_lands_after_every_loss_on_io_uring)
{
    const int error = io_uring_queue_init(4, &ring, 0);

    if (error)
        lacks("io_uring", -error);
    for (size_t i = 0; i < ARRAY_SIZE(monitors); i++) {
        const struct pincache_config config = {.struct_size = sizeof(config), .monitor = monitors[i]};
        struct pincache *cache;

        assert_int_equal(pincache_uring_open(&ring, &config, &cache), 0);
        run_losses_and_close(cache, fill_by_uring, monitors[i]);
    }
    io_uring_queue_exit(&ring);
}

TEST(test_data_lands_after_every_loss_on_verbs)
{
    const int error = device_open(&device);

    if (error)
        lacks("verbs", error);
    assert_int_equal(loopback_open(&loopback, &device), 0);
    for (size_t i = 0; i < ARRAY_SIZE(monitors); i++) {
        const struct pincache_config config = {.struct_size = sizeof(config), .monitor = monitors[i]};
        struct pincache *cache;

        assert_int_equal(pincache_verbs_open(device.pd, 0, &config, &cache), 0);
        run_losses_and_close(cache, fill_by_verbs, monitors[i]);
    }
    loopback_close(&loopback);
    device_close(&device);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_data_lands_after_every_loss_on_io_uring),
        ENTRY(test_data_lands_after_every_loss_on_verbs),
    };

    return RUN_TESTS(tests);
}
