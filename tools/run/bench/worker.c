/*
 * Usage: worker host|verbs|ucx hits|misses BUFFERS THREADS
 *
 * One side of a comparison, as bench/side.h describes it. It registers and releases buffers in a random order, on the
 * fake device. With "hits" it fails if a turn registers anything with the device, and with "misses" if a turn does not.
 */
#include <infiniband/verbs.h>
#include <pincache/pincache.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <ucp/api/ucp.h>

#include "bench/side.h"
#include "src/base/compiler.h"
#include "tests/fake_verbs/fake_verbs.h"
#include "tests/support/null_backend.h"

/* The gaps keep the buffers from merging into one region. */
enum { LENGTH = 16 << 10, STRIDE = 2 * LENGTH, ORDER = 8192, MAX_THREADS = 2 };

static char *order[ORDER];
static struct pincache *cache;
static struct ibv_pd *pd;
static ucp_context_h ucx;

static void open_host(void)
{
    const struct pincache_backend backend = {
        .struct_size = sizeof(backend), .pin = pin_nothing, .unpin = unpin_nothing};
    const struct pincache_config config = {
        .struct_size = sizeof(config), .backend = &backend, .monitor = PINCACHE_MONITOR_HOST};

    REQUIRE(pincache_open(&config, &cache) == 0);
}

static void pass_of_host(void)
{
    for (size_t i = 0; i < ORDER; i++) {
        struct pincache_lease *lease;

        REQUIRE(pincache_acquire(cache, order[i], LENGTH, PINCACHE_LOCAL_WRITE, &lease) == 0);
        pincache_release(lease);
    }
}

static void open_verbs(void)
{
    pd = ibv_alloc_pd(ibv_open_device(ibv_get_device_list(NULL)[0]));
}

static void pass_of_verbs(void)
{
    for (size_t i = 0; i < ORDER; i++) {
        struct ibv_mr *const mr = ibv_reg_mr(pd, order[i], LENGTH, IBV_ACCESS_LOCAL_WRITE);

        REQUIRE(mr && mr->lkey && ibv_dereg_mr(mr) == 0);
    }
}

static void open_ucx(void)
{
    const ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
                                 .features = UCP_FEATURE_TAG,
                                 .mt_workers_shared = 1};

    setenv("UCX_TLS", "ud_verbs", 1);
    REQUIRE(ucp_init(&params, NULL, &ucx) == UCS_OK);
}

static void pass_of_ucx(void)
{
    for (size_t i = 0; i < ORDER; i++) {
        const ucp_mem_map_params_t params = {
            .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
            .address = order[i],
            .length = LENGTH,
        };
        ucp_mem_h handle;

        REQUIRE(ucp_mem_map(ucx, &params, &handle) == UCS_OK && ucp_mem_unmap(ucx, handle) == UCS_OK);
    }
}

static const struct work {
    const char *name;
    void (*open)(void), (*pass)(void);
} works[] = {{"host", open_host, pass_of_host}, {"verbs", open_verbs, pass_of_verbs}, {"ucx", open_ucx, pass_of_ucx}};
static const struct work *work;

static void *take_turn(void *nanoseconds)
{
    work->pass(); /* to refill the processor's caches, which the other sides have used meanwhile */
    *(double *)nanoseconds = time_turn(work->pass, ORDER);
    return NULL;
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 5);
    const bool expects_hits = strcmp(argv[2], "hits") == 0;
    const size_t buffers = strtoul(argv[3], NULL, 10), threads = strtoul(argv[4], NULL, 10);
    char *const memory = mmap(NULL, buffers * STRIDE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    for (size_t i = 0; i < ARRAY_SIZE(works); i++)
        if (strcmp(argv[1], works[i].name) == 0)
            work = &works[i];
    REQUIRE(work && memory != MAP_FAILED && threads >= 1 && threads <= MAX_THREADS);
    memset(memory, 1, buffers * STRIDE);
    for (size_t i = 0; i < ORDER; i++)
        order[i] = memory + random_below(buffers) * STRIDE;
    work->open();
    work->pass();

    while (getchar() != EOF) {
        const uint64_t before = fake_verbs_counts().registrations;
        double times[MAX_THREADS];
        pthread_t second;

        REQUIRE(threads == 1 || pthread_create(&second, NULL, take_turn, &times[1]) == 0);
        take_turn(&times[0]);
        REQUIRE(threads == 1 || pthread_join(second, NULL) == 0);
        REQUIRE(expects_hits == (fake_verbs_counts().registrations == before));
        printf("%f\n", (times[0] + times[threads - 1]) / 2);
        fflush(stdout);
    }
    return 0;
}
