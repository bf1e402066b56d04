/* The io_uring backend under an ordinary user's memlock limit, which all the processes of that user share. */
#include <limits.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "ring.h"

static struct io_uring ring;

/* Run @body in a child, where it can call become_new_user(). Skips the test unless we are root. */
static void in_root_child(void (*body)(void *argument))
{
    require_ring(0);
    if (geteuid() != 0)
        lacks("changing user", EPERM);
    in_child(body, NULL);
}

/* Become a user that has no other process, with a memlock limit of 8 MiB. */
static void become_new_user(void)
{
    CHECK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){8 * MIB, 8 * MIB}) == 0 && setuid(100000 + (uid_t)getpid()) == 0);
}

static struct pincache *open_cache(unsigned max_idle_ms)
{
    const struct pincache_config config = {
        .struct_size = sizeof(config), .monitor = PINCACHE_MONITOR_HOST, .max_idle_ms = max_idle_ms};
    struct pincache *cache;

    CHECK(io_uring_queue_init(4, &ring, 0) == 0 && pincache_uring_open(&ring, &config, &cache) == 0);
    return cache;
}

static void close_cache(struct pincache *cache)
{
    CHECK(pincache_close(cache) == 0);
    io_uring_queue_exit(&ring);
}

/* The first process leases 7 MiB. At the first order it releases them, and then it idles until the second. */
static void pin_and_fall_idle(int orders, int answers)
{
    struct pincache *const cache = open_cache(0);
    struct pincache_lease *lease;
    char order;

    CHECK(pincache_acquire(cache, map_pages(7 * MIB / PAGE), 7 * MIB, 0, &lease) == 0);
    CHECK(write(answers, "", 1) == 1 && read(orders, &order, 1) == 1);
    pincache_release(lease);
    CHECK(read(orders, &order, 1) == 1 && stats_of(cache).expirations == 1);
    close_cache(cache);
    _exit(0);
}

static void share_the_limit(void *unused)
{
    char *const memory = map_pages(2 * MIB / PAGE);
    int orders[2], answers[2], status;
    struct pincache_lease *lease;
    char answer;

    (void)unused;
    become_new_user();
    CHECK(pipe(orders) == 0 && pipe(answers) == 0);
    const pid_t first = fork();
    CHECK(first >= 0 && close(first ? answers[1] : orders[1]) == 0);
    if (first == 0)
        pin_and_fall_idle(orders[0], answers[1]);

    struct pincache *const cache = open_cache(0);
    CHECK(read(answers[0], &answer, 1) == 1);
    CHECK(pincache_acquire(cache, memory, 2 * MIB, 0, &lease) == -ENOMEM);
    CHECK(write(orders[1], "", 1) == 1);
    while (pincache_acquire(cache, memory, 2 * MIB, 0, &lease) != 0)
        usleep(50000);
    CHECK(write(orders[1], "", 1) == 1 && waitpid(first, &status, 0) == first && status == 0);
    pincache_release(lease);
    close_cache(cache);
}

TEST(test_an_idle_process_gives_the_shared_limit_back)
{
    in_root_child(share_the_limit);
}

static uint64_t max_idle_with(unsigned configured)
{
    struct pincache *const cache = open_cache(configured);
    const uint64_t max_idle_ms = stats_of(cache).max_idle_ms;

    close_cache(cache);
    return max_idle_ms;
}

static void compare_defaults(void *unused)
{
    struct rlimit limit;

    (void)unused;
    CHECK(getrlimit(RLIMIT_MEMLOCK, &limit) == 0);
    struct pincache *const cache = open_cache(0);
    const struct pincache_stats as_root = stats_of(cache);
    CHECK(as_root.max_idle_ms == (as_root.max_bytes == limit.rlim_cur ? 2000 : UINT_MAX));
    close_cache(cache);

    become_new_user();
    CHECK(max_idle_with(0) == 2000 && max_idle_with(30000) == 30000 && max_idle_with(UINT_MAX) == UINT_MAX);
    CHECK(setenv("PINCACHE_MAX_IDLE", "unlimited", 1) == 0 && max_idle_with(0) == UINT_MAX);
}

TEST(test_regions_expire_by_default_only_where_the_limit_binds)
{
    in_root_child(compare_defaults);
}

static void receive_a_gibibyte(void *unused)
{
    const size_t length = 1024 * MIB;
    char *const message = map_pages(length / PAGE + 1) + 100;
    const int file = file_of('m', 8 * MIB);
    size_t pieces = 0, leased;

    (void)unused;
    become_new_user();
    struct pincache *const cache = open_cache(0);
    for (size_t done = 0; done < length; done += leased, pieces++) {
        struct pincache_lease *lease;

        CHECK(pincache_acquire_prefix(cache, message + done, length - done, PINCACHE_LOCAL_WRITE, &lease, &leased) ==
              0);
        CHECK(read_file_fixed(&ring, index_of(lease), file, message + done, leased) == (int)leased);
        pincache_release(lease);
    }
    CHECK(stats_of(cache).peak_pinned_bytes <= 8 * MIB && pieces > 128 && pieces <= 1024);
    close_cache(cache);
    /* A sanitizer needs shadow memory for every page that is read. */
    for (size_t at = 0; at < length; at += SANITIZED ? MIB : PAGE)
        CHECK(message[at] == 'm');
    CHECK(message[-1] == 0 && message[length - 1] == 'm' && message[length] == 0);
}

TEST(test_a_gibibyte_goes_through_8_mib_in_pieces)
{
    in_root_child(receive_a_gibibyte);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_an_idle_process_gives_the_shared_limit_back),
        ENTRY(test_regions_expire_by_default_only_where_the_limit_binds),
        ENTRY(test_a_gibibyte_goes_through_8_mib_in_pieces),
    };

    return RUN_TESTS(tests);
}
