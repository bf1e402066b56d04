/* A real memlock limit, on both real backends, alone and shared. */
#include <liburing.h>
#include <pincache/uring.h>
#include <pincache/verbs.h>
#include <sys/resource.h>

#include "support/recorder.h"
#include "tools/copy/loopback.h"

#define LIMIT (2 * MIB)
#define PIECE (LIMIT / 8)

enum kind { VERBS, RING, SINGLE_ISSUER_RING };

static struct device device;
static char *memory;

/* Runs in a child process, so the device and the rings need no closing. */
static struct pincache *open_kind(enum kind kind, size_t max_bytes)
{
    const struct pincache_config config = {sizeof(config), .monitor = PINCACHE_MONITOR_HOST, .max_bytes = max_bytes};
    static struct io_uring rings[2], *next = rings;
    struct pincache *cache;

    if (kind == VERBS) {
        CHECK(device.context || device_open(&device) == 0);
        CHECK(pincache_verbs_open(ibv_alloc_pd(device.context), 0, &config, &cache) == 0);
    } else {
        CHECK(io_uring_queue_init(2, next, kind == RING ? 0 : IORING_SETUP_SINGLE_ISSUER) == 0);
        CHECK(pincache_uring_open(next++, &config, &cache) == 0);
    }
    return cache;
}

static int lease_pieces(struct pincache *cache, size_t first, size_t count, struct pincache_lease **lease)
{
    return pincache_acquire(cache, memory + 2 * first * PIECE, count * PIECE, PINCACHE_LOCAL_WRITE, lease);
}

static int use_pieces(struct pincache *cache, size_t first, size_t count)
{
    struct pincache_lease *lease = NULL;
    const int error = lease_pieces(cache, first, count, &lease);

    pincache_release(lease);
    return error;
}

/* Takes a user id of its own, as io_uring shares the limit among all of a user's processes. */
static void become_limited(void)
{
    memory = map_pages(4 * LIMIT / PAGE);
    /* io_uring charges the whole of a huge page. A kernel without them refuses the advice. */
    madvise(memory, 4 * LIMIT, MADV_NOHUGEPAGE);
    CHECK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){LIMIT, LIMIT}) == 0 && setuid(100000 + (uid_t)getpid()) == 0);
}

static void cycle_and_exhaust(struct pincache *cache, int when_leased)
{
    struct pincache_lease *lease;

    for (size_t i = 0; i < 3; i++)
        CHECK(use_pieces(cache, 3 * i, 3) == 0);
    CHECK(stats_of(cache).evictions > 0 && lease_pieces(cache, 10, 5, &lease) == 0);
    capture_begin();
    const int leased = use_pieces(cache, 0, 4), too_large = use_pieces(cache, 0, 9);
    CHECK(strstr(capture_end(), "RLIMIT_MEMLOCK is 2 MiB; raise it with ulimit -l"));
    CHECK(leased == when_leased && too_large == -ENOMEM);
    pincache_release(lease);
    CHECK(use_pieces(cache, 0, 4) == 0 && pincache_close(cache) == 0);
}

static void alone(void *kind)
{
    become_limited();
    cycle_and_exhaust(open_kind(*(const enum kind *)kind, 0), -EAGAIN);
    /* Here only the kernel knows the limit. */
    cycle_and_exhaust(open_kind(*(const enum kind *)kind, SIZE_MAX), -ENOMEM);
}

static void together(void *argument)
{
    const enum kind *const kinds = argument;

    become_limited();
    struct pincache *const idle = open_kind(kinds[0], 0), *const busy = open_kind(kinds[1], 0);
    for (size_t i = 0; i < 6; i++)
        CHECK(use_pieces(idle, i, 1) == 0);
    if (kinds[0] == SINGLE_ISSUER_RING) {
        CHECK(use_pieces(busy, 8, 5) == -ENOMEM && stats_of(idle).regions == 6);
        CHECK(pincache_flush(idle) == 0);
    }
    CHECK(use_pieces(busy, 8, 5) == 0 && stats_of(idle).regions <= 3);
    CHECK(pincache_close(idle) == 0 && pincache_close(busy) == 0);
}

static void require(enum kind kind)
{
    struct io_uring ring;
    struct device probe;
    const int error = kind == VERBS ? device_open(&probe) : -io_uring_queue_init(2, &ring, 0);

    if (error)
        lacks(kind == VERBS ? "verbs" : "io_uring", error);
    if (kind == VERBS)
        device_close(&probe);
    else
        io_uring_queue_exit(&ring);
    if (geteuid() != 0)
        lacks("changing user", EPERM);
}

static void run(void (*body)(void *kinds), enum kind first, enum kind second)
{
    require(first);
    require(second);
    in_child(body, (enum kind[]){first, second});
}

TEST(test_verbs_evicts_at_the_limit_and_names_it)
{
    run(alone, VERBS, VERBS);
}

TEST(test_a_ring_evicts_at_the_limit_and_names_it)
{
    run(alone, RING, RING);
}

TEST(test_one_protection_domain_does_not_starve_another)
{
    run(together, VERBS, VERBS);
}

TEST(test_one_ring_does_not_starve_another)
{
    run(together, RING, SINGLE_ISSUER_RING);
}

TEST(test_a_ring_does_not_starve_a_protection_domain)
{
    run(together, RING, VERBS);
}

TEST(test_a_single_issuer_ring_is_left_alone)
{
    run(together, SINGLE_ISSUER_RING, RING);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_verbs_evicts_at_the_limit_and_names_it),        ENTRY(test_a_ring_evicts_at_the_limit_and_names_it),
        ENTRY(test_one_protection_domain_does_not_starve_another), ENTRY(test_one_ring_does_not_starve_another),
        ENTRY(test_a_ring_does_not_starve_a_protection_domain),    ENTRY(test_a_single_issuer_ring_is_left_alone),
    };

    return RUN_TESTS(tests);
}
