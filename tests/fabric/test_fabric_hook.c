/* The hook provider under a real libfabric, whose verbs provider has the fake device. suite.sh sets the variables. */
#include <infiniband/verbs.h>
#include <malloc.h>
#include <rdma/fi_endpoint.h>
#include <sys/syscall.h>

#include <pincache/fabric.h>

#include "fabric/site.h"
#include "fake_verbs/fake_verbs.h"
#include "support/recorder.h"

#define REMOTE (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)
#define NO_CACHE (1ULL << 60)
#define FABRIC_ENTRY(name) cmocka_unit_test_setup_teardown(name, open_domain, close_domain)

enum { PAGES = 64 };

static struct site site;
static char *memory;
static uint64_t earlier_registrations;

static int open_domain(void **state)
{
    harness_start_deadline(state);
    fake_verbs_set(NULL);
    memory = map_pages(PAGES);
    memset(memory, 1, PAGES * PAGE);
    earlier_registrations = fake_verbs_counts().registrations;
    return site_open_fake(&site);
}

/* The device refuses to free a protection domain that has regions. So this checks that the hook unpins idle ones. */
static int close_domain(void **state)
{
    (void)state;
    fake_verbs_set(NULL);
    const int error = site_close(&site);
    unmap_pages(memory, PAGES);
    return error || fake_verbs_counts().regions;
}

static uint64_t registrations(void)
{
    return fake_verbs_counts().registrations - earlier_registrations;
}

static struct fid_mr *registered(const void *addr, size_t length, uint64_t access)
{
    struct fid_mr *mr = NULL;

    CHECK(fi_mr_reg(site.domain, addr, length, access, 0, 0, 0, &mr, NULL) == 0);
    return mr;
}

static uint32_t key_after_close(struct fid_mr *mr)
{
    const uint32_t key = (uint32_t)fi_mr_key(mr);

    CHECK(fi_close(&mr->fid) == 0);
    return key;
}

static uint32_t key_of_use(const void *addr, size_t length, uint64_t access)
{
    return key_after_close(registered(addr, length, access));
}

static unsigned rights_of(uint32_t key)
{
    struct fake_verbs_region region;

    assert_true(fake_verbs_find(key, &region));
    return region.access;
}

TEST(test_all_three_calls_share_one_registration)
{
    const struct iovec part = {memory + 100, PAGE};
    /* The array is padding: if the request were passed on, a later libfabric would read a longer struct. */
    const struct fi_mr_attr attr[4] = {{.mr_iov = &part, .iov_count = 1, .access = FI_SEND}};
    struct fid_mr *mr;

    require_monitor();
    const uint32_t key = key_of_use(memory, 4 * PAGE, FI_SEND | FI_RECV);
    assert_int_equal(key_of_use(memory + PAGE, 10, FI_READ), key);
    assert_int_equal(fi_mr_regv(site.domain, &part, 1, FI_WRITE, 0, 0, 0, &mr, NULL), 0);
    assert_int_equal(key_after_close(mr), key);
    assert_int_equal(fi_mr_regattr(site.domain, attr, 0, &mr), 0);
    assert_int_equal(key_after_close(mr), key);
    assert_int_equal(registrations(), 1);
}

TEST(test_each_caller_gets_its_own_context)
{
    struct fid_mr *mrs[2];
    int contexts[2];

    require_monitor();
    for (size_t i = 0; i < 2; i++)
        assert_int_equal(fi_mr_reg(site.domain, memory, PAGE, FI_SEND, 0, 0, 0, &mrs[i], &contexts[i]), 0);
    assert_non_null(fi_mr_desc(mrs[0]));
    assert_ptr_equal(fi_mr_desc(mrs[0]), fi_mr_desc(mrs[1]));
    for (size_t i = 0; i < 2; i++) {
        assert_ptr_equal(mrs[i]->fid.context, &contexts[i]);
        assert_int_equal(mrs[i]->fid.fclass, FI_CLASS_MR);
        assert_int_equal(fi_mr_enable(mrs[i]), -FI_ENOSYS);
        assert_int_equal(fi_mr_bind(mrs[i], &site.domain->fid, 0), -FI_ENOSYS);
        key_after_close(mrs[i]);
    }
}

TEST(test_no_key_has_a_remote_right_that_was_not_asked_for)
{
    require_monitor();
    for (int round = 0; round < 2; round++) {
        assert_int_equal(rights_of(key_of_use(memory, PAGE, FI_REMOTE_READ | FI_REMOTE_WRITE)) & REMOTE, REMOTE);
        assert_int_equal(rights_of(key_of_use(memory, PAGE, FI_REMOTE_WRITE)) & REMOTE, IBV_ACCESS_REMOTE_WRITE);
        assert_int_equal(rights_of(key_of_use(memory, PAGE, FI_REMOTE_READ)) & REMOTE, IBV_ACCESS_REMOTE_READ);
        assert_int_equal(rights_of(key_of_use(memory, PAGE, FI_RECV)), IBV_ACCESS_LOCAL_WRITE);
    }
    assert_int_equal(registrations(), 4);
}

TEST(test_replaced_memory_gets_a_new_key)
{
    require_monitor();
    const uint32_t stale = key_of_use(memory, 4 * PAGE, FI_SEND);

    assert_int_equal(syscall(SYS_munmap, memory, 4 * PAGE), 0);
    map_again(memory, 4 * PAGE);
    memset(memory, 2, 4 * PAGE);
    assert_int_not_equal(key_of_use(memory, 4 * PAGE, FI_SEND), stale);
}

TEST(test_truncated_shared_memory_gets_a_new_key)
{
    const int file = memfd_create("test", MFD_CLOEXEC);

    assert_int_equal(ftruncate(file, (off_t)PAGE), 0);
    char *const shared = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    assert_ptr_not_equal(shared, MAP_FAILED);
    *shared = 1;
    const uint32_t stale = key_of_use(shared, PAGE, FI_SEND);

    /* Only the hooks can see a truncation, so only with them is such memory cached. */
    assert_int_equal(key_of_use(shared, PAGE, FI_SEND) == stale, getenv("TEST_HOOKS") != NULL);
    assert_int_equal(ftruncate(file, 0) || ftruncate(file, (off_t)PAGE), 0);
    *shared = 2;
    assert_int_not_equal(key_of_use(shared, PAGE, FI_SEND), stale);
    assert_int_equal(munmap(shared, PAGE) || close(file), 0);
}

TEST(test_what_is_not_understood_reaches_the_provider)
{
    const struct iovec two[] = {{memory, 1}, {memory + PAGE, 1}};
    struct fid_mr *mr;

    assert_int_equal(fi_mr_reg(site.domain, memory, 100, FI_SEND, 0, 0, NO_CACHE, &mr, NULL), 0);
    assert_false(fake_verbs_find(key_after_close(mr), NULL));
    assert_int_equal(fi_mr_reg(site.domain, memory, 100, FI_SEND, 8, 0, 0, &mr, NULL), 0);
    assert_false(fake_verbs_find(key_after_close(mr), NULL));
    assert_false(fake_verbs_find(key_of_use(memory, 100, FI_SEND | FI_COLLECTIVE), NULL));
    assert_int_equal(fi_mr_regv(site.domain, two, 2, FI_SEND, 0, 0, 0, &mr, NULL), -FI_EINVAL);
    assert_int_equal(fake_verbs_counts().regions, 0);
}

TEST(test_the_providers_error_is_the_callers)
{
    struct fid_mr *mr;

    fake_verbs_set(&(struct fake_verbs_settings){.register_error = EPERM});
    assert_int_equal(fi_mr_reg(site.domain, memory, PAGE, FI_SEND, 0, 0, 0, &mr, NULL), -FI_EPERM);
    fake_verbs_set(&(struct fake_verbs_settings){.max_bytes = PAGE});
    assert_int_equal(fi_mr_reg(site.domain, memory, 2 * PAGE, FI_SEND, 0, 0, 0, &mr, NULL), -FI_ENOMEM);
}

TEST(test_what_is_over_a_limit_reaches_the_provider)
{
    setenv("PINCACHE_MAX_BYTES", "64K", 1);
    struct fid_mr *const held = registered(memory, 64 << 10, FI_SEND);
    unsetenv("PINCACHE_MAX_BYTES");

    assert_false(fake_verbs_find(key_of_use(memory, 128 << 10, FI_SEND), NULL));
    assert_false(fake_verbs_find(key_of_use(memory + (128 << 10), 1, FI_SEND), NULL));
    key_after_close(held);
}

TEST(test_idle_regions_give_way_when_the_device_is_full)
{
    struct fid_mr *mr;

    fake_verbs_set(&(struct fake_verbs_settings){.max_bytes = 16 * PAGE});
    key_of_use(memory, 16 * PAGE, FI_REMOTE_READ);
    key_of_use(memory + 20 * PAGE, 16 * PAGE, FI_RECV);
    /* As ofi_rxm registers its own buffers. */
    assert_int_equal(fi_mr_reg(site.domain, memory + 40 * PAGE, 16 * PAGE, FI_RECV, 0, 0, NO_CACHE, &mr, NULL), 0);
    key_after_close(mr);
}

TEST(test_a_domain_with_an_open_region_is_busy_and_stays_usable)
{
    require_monitor();
    key_of_use(memory, PAGE, FI_SEND);
    struct fid_mr *const mr = registered(memory, PAGE, FI_REMOTE_READ);

    assert_int_equal(fi_close(&site.domain->fid), -FI_EBUSY);
    assert_true(fake_verbs_find((uint32_t)fi_mr_key(mr), NULL));
    assert_true(fake_verbs_find(key_of_use(memory, PAGE, FI_SEND), NULL));
    key_after_close(mr);
}

/* Pin through @cache, and close it. If the hook had cached the pin too, the device would still have the region. */
static void check_that_nothing_outlives(struct pincache *cache)
{
    struct pincache_lease *lease;

    assert_int_equal(pincache_acquire(cache, memory, PAGE, 0, &lease), 0);
    pincache_release(lease);
    assert_int_equal(pincache_close(cache), 0);
    assert_int_equal(fake_verbs_counts().regions, 0);
}

TEST(test_the_backend_is_not_cached_twice)
{
    const struct pincache_config config = {sizeof(config), .monitor = PINCACHE_MONITOR_HOST};
    struct pincache *cache;

    assert_int_equal(pincache_fabric_open(site.domain, &config, &cache), 0);
    check_that_nothing_outlives(cache);
}

static int pin_as_open_mpi_does(void *context, struct pincache_region *region)
{
    (void)context;
    region->handle = registered(region->addr, region->length, FI_SEND);
    return 0;
}

static int unpin_as_open_mpi_does(void *context, const struct pincache_region *region)
{
    (void)context;
    key_after_close(region->handle);
    return 0;
}

TEST(test_another_backends_pin_is_not_cached_twice)
{
    const struct pincache_backend backend = {sizeof(backend), .pin = pin_as_open_mpi_does,
                                             .unpin = unpin_as_open_mpi_does};
    const struct pincache_config config = {sizeof(config), &backend, .monitor = PINCACHE_MONITOR_HOST};
    struct pincache *cache;

    assert_int_equal(pincache_open(&config, &cache), 0);
    check_that_nothing_outlives(cache);
}

TEST(test_each_cache_is_named_for_its_domain_and_its_rights)
{
    setenv("PINCACHE_STATS", "1", 1);
    key_of_use(memory, PAGE, FI_REMOTE_READ);
    unsetenv("PINCACHE_STATS");
    capture_begin();
    const int error = site_close(&site);
    const char *const statistics = capture_end();

    assert_int_equal(error || site_open_fake(&site), 0);
    assert_non_null(strstr(statistics, "libfabric:fake0-dgram:read"));
}

enum { BATCH = 2000 };

static void *close_batch(void *batch)
{
    struct fid_mr *const *const mrs = batch;

    key_of_use(memory, PAGE, FI_SEND);
    for (size_t i = 0; i < BATCH; i++)
        key_after_close(mrs[i]);
    return NULL;
}

static void *register_batch(void *batch)
{
    struct fid_mr **const mrs = batch;

    for (size_t i = 0; i < BATCH; i++)
        mrs[i] = registered(memory, PAGE, FI_SEND);
    return NULL;
}

/* Neither a thread that stays nor one that exits may keep the proxies that it closes for others. */
TEST(test_proxies_closed_by_another_thread_do_not_pile_up)
{
    static struct fid_mr *mrs[BATCH];
    size_t before = 0;

    for (int round = 0; round < 12; round++) {
        if (round == 2)
            before = mallinfo2().uordblks;
        join(spawn(register_batch, mrs));
        close_batch(mrs);
        register_batch(mrs);
        join(spawn(close_batch, mrs));
        join(spawn(register_batch, mrs));
        close_batch(mrs);
    }
    assert_in_range(mallinfo2().uordblks, 0, before + 24000);
}

static void use_many(struct crew *crew, size_t index)
{
    struct random random = random_stream(index);

    (void)crew;
    for (size_t i = 0; i < shrunk(20000); i++) {
        char *const addr = memory + random_below(&random, PAGES - 1) * PAGE;
        struct fid_mr *const mr = registered(addr, PAGE + 1, i % 2 ? FI_RECV : FI_REMOTE_READ);
        struct fake_verbs_region region;

        CHECK(fake_verbs_find((uint32_t)fi_mr_key(mr), &region));
        CHECK((char *)region.addr <= addr && addr + PAGE + 1 <= (char *)region.addr + region.length);
        key_after_close(mr);
        if (i % 500 == 0)
            CHECK(madvise(addr, PAGE, MADV_DONTNEED) == 0);
    }
}

TEST(test_threads_get_live_keys_that_cover_their_buffers)
{
    struct crew crew;

    crew_start(&crew, 3, use_many, NULL);
    crew_join(&crew);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FABRIC_ENTRY(test_all_three_calls_share_one_registration),
        FABRIC_ENTRY(test_each_caller_gets_its_own_context),
        FABRIC_ENTRY(test_no_key_has_a_remote_right_that_was_not_asked_for),
        FABRIC_ENTRY(test_replaced_memory_gets_a_new_key),
        FABRIC_ENTRY(test_truncated_shared_memory_gets_a_new_key),
        FABRIC_ENTRY(test_what_is_not_understood_reaches_the_provider),
        FABRIC_ENTRY(test_the_providers_error_is_the_callers),
        FABRIC_ENTRY(test_what_is_over_a_limit_reaches_the_provider),
        FABRIC_ENTRY(test_idle_regions_give_way_when_the_device_is_full),
        FABRIC_ENTRY(test_a_domain_with_an_open_region_is_busy_and_stays_usable),
        FABRIC_ENTRY(test_the_backend_is_not_cached_twice),
        FABRIC_ENTRY(test_another_backends_pin_is_not_cached_twice),
        FABRIC_ENTRY(test_each_cache_is_named_for_its_domain_and_its_rights),
        FABRIC_ENTRY(test_proxies_closed_by_another_thread_do_not_pile_up),
        FABRIC_ENTRY(test_threads_get_live_keys_that_cover_their_buffers),
    };

    printf("libfabric %u.%u\n", FI_MAJOR(fi_version()), FI_MINOR(fi_version()));
    return RUN_TESTS(tests);
}
