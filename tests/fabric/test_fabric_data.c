/*
 * test_fabric_data backend|hook PROVIDER [ADDRESS]: an endpoint moves bytes to itself from memory that is replaced.
 *
 * With "backend" the keys come from <pincache/fabric.h>. With "hook" the program registers nothing, and ofi_rxm
 * registers each large message by itself. Over verbs, a stale key moves the old bytes.
 */
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <sys/syscall.h>

#include <pincache/fabric.h>

#include "fabric/site.h"
#include "support/harness.h"

enum { LENGTH = 512 << 10, LIVES = 3, USES = 2 };

static const char *provider, *address;
static struct site site;
static struct fid_av *av;
static struct fid_cq *cq;
static struct fid_ep *ep;
static fi_addr_t self;
static struct pincache *cache;

static void open_endpoint(int mr_mode)
{
    struct fi_info *const hints = site_hints(provider, FI_EP_RDM);
    char name[128];
    size_t length = sizeof(name);

    hints->caps = FI_MSG | FI_RMA;
    hints->mode = FI_CONTEXT;
    hints->domain_attr->mr_mode = mr_mode;
    assert_int_equal(site_open(&site, hints, address), 0);
    fi_freeinfo(hints);
    assert_int_equal(fi_av_open(site.domain, &(struct fi_av_attr){.type = FI_AV_TABLE, .count = 2}, &av, NULL), 0);
    assert_int_equal(fi_cq_open(site.domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_CONTEXT}, &cq, NULL), 0);
    assert_int_equal(fi_endpoint(site.domain, site.info, &ep, NULL), 0);
    assert_int_equal(fi_ep_bind(ep, &av->fid, 0) || fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV), 0);
    assert_int_equal(fi_enable(ep) || fi_getname(&ep->fid, name, &length), 0);
    assert_int_equal(fi_av_insert(av, name, 1, &self, 0, NULL), 1);
}

static void close_endpoint(void)
{
    assert_int_equal(fi_close(&ep->fid) || fi_close(&cq->fid) || fi_close(&av->fid), 0);
}

/* Whether a call that gave @result must be made again, as while the endpoint connects to itself. */
static bool again(ssize_t result)
{
    if (result != -FI_EAGAIN)
        assert_int_equal(result, 0);
    else
        fi_cq_read(cq, NULL, 0);
    return result != 0;
}

static void await_completions(size_t count)
{
    struct fi_cq_entry entry;

    for (ssize_t result; count; count -= result == 1) {
        result = fi_cq_read(cq, &entry, 1);
        assert_true(result == 1 || result == -FI_EAGAIN);
    }
}

static void read_with_cached_keys(char *to, const char *from)
{
    struct pincache_lease *source, *sink;
    struct fi_context context;

    assert_int_equal(pincache_acquire(cache, from, LENGTH, PINCACHE_REMOTE_READ, &source), 0);
    assert_int_equal(pincache_acquire(cache, to, LENGTH, PINCACHE_LOCAL_WRITE, &sink), 0);

    const struct pincache_region *const region = pincache_lease_region(source);
    const uintptr_t origin = site.info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ? 0 : (uintptr_t)region->addr;
    void *const descriptor = fi_mr_desc(pincache_fabric_mr(pincache_lease_region(sink)));

    while (again(fi_read(ep, to, LENGTH, descriptor, self, (uintptr_t)from - origin,
                         fi_mr_key(pincache_fabric_mr(region)), &context)))
        continue;
    await_completions(1);
    pincache_release(source);
    pincache_release(sink);
}

static void send_unregistered(char *to, const char *from)
{
    struct fi_context contexts[2];

    while (again(fi_recv(ep, to, LENGTH, NULL, FI_ADDR_UNSPEC, &contexts[0])))
        continue;
    while (again(fi_send(ep, from, LENGTH, NULL, self, &contexts[1])))
        continue;
    await_completions(2);
}

static void move_from_replaced_memory(void (*move)(char *to, const char *from))
{
    char *const from = map_pages(LENGTH / PAGE), *const to = map_pages(LENGTH / PAGE);

    for (int step = 0; step < LIVES * USES; step++) {
        if (step % USES == 0)
            CHECK(syscall(SYS_mmap, from, LENGTH, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
                          0) > 0);
        memset(from, step + 1, LENGTH);
        move(to, from);
        assert_int_equal(memcmp(to, from, LENGTH), 0);
    }
}

TEST(test_keys_of_the_backend_move_the_present_bytes)
{
    const struct pincache_config config = {sizeof(config), .monitor = PINCACHE_MONITOR_KERNEL};
    struct pincache_stats stats = {.struct_size = sizeof(stats)};

    open_endpoint(FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY);
    const int error = pincache_fabric_open(site.domain, &config, &cache);
    if (error)
        lacks("monitor", error);
    move_from_replaced_memory(read_with_cached_keys);
    assert_int_equal(pincache_get_stats(cache, &stats), 0);
    assert_int_equal(stats.pins, 1 + LIVES);
    close_endpoint();
    assert_int_equal(pincache_close(cache) || site_close(&site), 0);
}

TEST(test_the_hook_serves_the_registrations_of_ofi_rxm)
{
    setenv("PINCACHE_STATS", "1", 1);
    open_endpoint(FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY);
    move_from_replaced_memory(send_unregistered);
    close_endpoint();
    capture_begin();
    const int error = site_close(&site);
    const char *const statistics = capture_end();

    assert_int_equal(error, 0);
    fputs(statistics, stdout);
    if (strstr(statistics, "monitor=off"))
        lacks("monitor", ENOSYS);
    /* The source's cache has one miss for each life of its buffer, and the sink's has one in all. */
    assert_non_null(strstr(statistics, " misses=3 uncached=0 "));
    assert_non_null(strstr(statistics, "hits=5 misses=1 uncached=0 "));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest backend[] = {ENTRY(test_keys_of_the_backend_move_the_present_bytes)};
    const struct CMUnitTest hook[] = {ENTRY(test_the_hook_serves_the_registrations_of_ofi_rxm)};

    CHECK(argc == 3 || argc == 4);
    provider = argv[2];
    address = argv[3];
    return strcmp(argv[1], "hook") == 0 ? RUN_TESTS(hook) : RUN_TESTS(backend);
}
