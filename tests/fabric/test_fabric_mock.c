/* The hook over a mock provider, for what no packaged provider shows here: other modes, other tables and GPUs. */
#include <dlfcn.h>
#include <rdma/fi_domain.h>
#include <rdma/providers/fi_prov.h>

#include "integrations/gpu/fake/fake_cuda.h"
#include "support/harness.h"

#define MOCK_ENTRY(name) cmocka_unit_test_setup_teardown(name, reset, close_domain)
#define REG_MR (1ULL << 59) /* FI_REG_MR, which libfabric 2 deprecates */
#define DMABUF (1ULL << 40) /* FI_MR_DMABUF, from libfabric 1.20 */

enum { SHAREABLE = FI_MR_PROV_KEY | FI_MR_VIRT_ADDR, LATER_ENTRY = 0x1234 };

static struct fi_provider *hook;
static struct fid_fabric fabric;
static struct fid_domain domain;
static char *memory;

static struct {
    uint64_t registrations;
    counter open;
    struct iovec last_range;
    struct fi_mr_attr last_attr;
    uint64_t last_flags;
    bool knows_no_flags;
    bool reads_later_fields;
} mock;

static int close_mr(struct fid *fid)
{
    atomic_fetch_sub_explicit(&mock.open, 1, memory_order_relaxed);
    free(fid);
    return 0;
}

static int mock_regattr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags, struct fid_mr **mr)
{
    static struct fi_ops ops = {sizeof(ops), .close = close_mr};

    CHECK(fid == &domain.fid);
    if (flags && mock.knows_no_flags)
        return -FI_EBADFLAGS;
    /* As libfabric 2 reads hmem_data, page_size, base_mr and sub_mr_cnt. */
    for (size_t i = 0; mock.reads_later_fields && i < 4; i++)
        CHECK(((const uint64_t *)(&attr->device + 1))[i] == 0);
    mock.last_attr = *attr;
    mock.last_range = *attr->mr_iov;
    mock.last_flags = flags;
    *mr = calloc(1, sizeof(**mr));
    CHECK(*mr);
    **mr = (struct fid_mr){{FI_CLASS_MR, attr->context, &ops}, *mr, ++mock.registrations};
    tally(&mock.open);
    return 0;
}

static int succeed(struct fid *fid)
{
    (void)fid;
    return 0;
}

static int mock_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
    (void)fid, (void)other, (void)flags;
    return 0;
}

static struct fi_ops fid_ops = {sizeof(fid_ops), .close = succeed, .bind = mock_bind};

/* This table is longer than the headers say, as that of a later libfabric may be. */
static struct longer_table {
    struct fi_ops_mr known;
    size_t later;
} mr_ops = {{sizeof(mr_ops), .regattr = mock_regattr}, LATER_ENTRY};

static int mock_domain2(struct fid_fabric *from, struct fi_info *info, struct fid_domain **opened, uint64_t flags,
                        void *context)
{
    (void)info, (void)flags;
    CHECK(from == &fabric);
    domain = (struct fid_domain){{FI_CLASS_DOMAIN, context, &fid_ops}, .mr = &mr_ops.known};
    *opened = &domain;
    return 0;
}

static int mock_domain(struct fid_fabric *from, struct fi_info *info, struct fid_domain **opened, void *context)
{
    return mock_domain2(from, info, opened, 0, context);
}

/* Install the hook as fi_fabric() does, and open the domain, by fi_domain2() if there are @flags. */
static void open_domain(const char *provider_name, int mr_mode, uint64_t caps, uint64_t flags)
{
    static struct fi_ops_fabric ops = {sizeof(ops), .domain = mock_domain, .domain2 = mock_domain2};
    struct fi_provider provider = {.name = provider_name};
    struct fi_info info = {.caps = caps, .domain_attr = &(struct fi_domain_attr){.mr_mode = mr_mode}};
    struct fid_fabric *hooked;
    struct fid_domain *opened;

    fabric = (struct fid_fabric){{FI_CLASS_FABRIC, NULL, &fid_ops}, &ops, FI_VERSION(1, 17)};
    /* Twice, as when FI_HOOK names it twice. */
    for (int i = 0; i < 2; i++)
        assert_int_equal(hook->fabric(&(struct fi_fabric_attr){.fabric = &fabric}, &hooked, &provider), 0);
    assert_ptr_equal(hooked, &fabric);
    assert_int_equal(fi_domain2(hooked, &info, &opened, flags, NULL), 0);
    assert_ptr_equal(opened, &domain);
}

static int reset(void **state)
{
    memset(&mock, 0, sizeof(mock));
    fake_cuda_free_all();
    return harness_start_deadline(state);
}

static int close_domain(void **state)
{
    (void)state;
    return fi_close(&domain.fid) || fi_close(&fabric.fid) || get(&mock.open);
}

/* Register and close. Returns the number of the cached registration that served it, or 0 if the hook passed it on. */
static uint64_t use_as(struct fi_mr_attr attr, void *addr, size_t length, uint64_t flags)
{
    struct fid_mr *mr;

    attr.mr_iov = &(struct iovec){addr, length};
    attr.iov_count = 1;
    attr.access = FI_REMOTE_READ;
    assert_int_equal(fi_mr_regattr(&domain, &attr, flags, &mr), 0);

    const bool passed_on = mr == fi_mr_desc(mr);
    const uint64_t key = fi_mr_key(mr);

    assert_true(!passed_on ||
                (mock.last_range.iov_base == addr && mock.last_range.iov_len == length && mock.last_flags == flags));
    assert_int_equal(fi_close(&mr->fid), 0);
    return passed_on ? 0 : key;
}

static uint64_t use_host(void)
{
    return use_as((struct fi_mr_attr){0}, memory, PAGE, 0);
}

static uint64_t use_gpu(char *addr, size_t length, uint64_t flags)
{
    return use_as((struct fi_mr_attr){.iface = FI_HMEM_CUDA, .device.cuda = 3}, addr, length, flags);
}

TEST(test_a_domain_from_fi_domain2_is_served)
{
    open_domain("verbs", SHAREABLE, 0, FI_PEER);
    assert_int_equal(use_host(), 1);
}

TEST(test_a_later_libfabrics_longer_structs_are_safe)
{
    open_domain("verbs", SHAREABLE, 0, 0);
    assert_ptr_not_equal(domain.mr, &mr_ops.known);
    assert_int_equal(((const struct longer_table *)domain.mr)->later, LATER_ENTRY);
    mock.reads_later_fields = true;
    assert_int_equal(use_host(), 1);
}

TEST(test_a_provider_that_knows_no_flags_is_served)
{
    open_domain("verbs", SHAREABLE, 0, 0);
    mock.knows_no_flags = true;
    assert_int_equal(use_host(), 1);
}

TEST(test_a_provider_that_pins_nothing_is_left_alone_in_silence)
{
    capture_begin();
    open_domain("tcp", SHAREABLE, 0, 0);
    assert_string_equal(capture_end(), "");
    assert_ptr_equal(domain.mr, &mr_ops.known);
}

TEST(test_a_provider_that_lost_its_cache_and_gets_none_is_named_once)
{
    const int unshareable[] = {FI_MR_VIRT_ADDR, FI_MR_PROV_KEY, SHAREABLE | FI_MR_ENDPOINT};

    capture_begin();
    open_domain("efa", SHAREABLE, 0, 0);
    assert_non_null(strstr(capture_end(), "efa provider has no registration cache"));
    for (size_t i = 0; i < ARRAY_SIZE(unshareable); i++) {
        assert_int_equal(use_host(), 0);
        assert_int_equal(close_domain(NULL), 0);
        capture_begin();
        open_domain("verbs", unshareable[i], 0, 0);
        assert_string_equal(capture_end(), "");
    }
    assert_int_equal(use_host(), 0);
}

/* This runs before the test below, as the warning is given only once. */
TEST(test_pincache_log_off_with_capitals_and_blanks_silences_the_hook)
{
    unsetenv("FI_MR_CACHE_MAX_COUNT");
    setenv("PINCACHE_LOG", " OFF ", 1);
    capture_begin();
    open_domain("verbs", SHAREABLE, 0, 0);
    unsetenv("PINCACHE_LOG");
    setenv("FI_MR_CACHE_MAX_COUNT", "0", 1);
    assert_string_equal(capture_end(), "");
}

TEST(test_libfabrics_own_cache_beside_ours_gets_a_warning)
{
    unsetenv("FI_MR_CACHE_MAX_COUNT");
    capture_begin();
    open_domain("verbs", SHAREABLE, 0, 0);
    setenv("FI_MR_CACHE_MAX_COUNT", "0", 1);
    assert_non_null(strstr(capture_end(), "libfabric's own cache is on"));
}

TEST(test_registrations_that_end_with_an_event_are_the_providers)
{
    open_domain("verbs", SHAREABLE, 0, 0);
    assert_int_equal(fi_domain_bind(&domain, &fabric.fid, 0), 0);
    assert_int_equal(use_host(), 1);
    assert_int_equal(fi_domain_bind(&domain, &fabric.fid, REG_MR), 0);
    assert_int_equal(use_host(), 0);
}

TEST(test_an_authorization_key_is_the_providers)
{
    open_domain("verbs", SHAREABLE, 0, 0);
    assert_int_equal(use_as((struct fi_mr_attr){.auth_key_size = 1, .auth_key = &(uint8_t){7}}, memory, PAGE, 0), 0);
}

/* In a program written for an API before 1.10, struct fi_mr_attr has no iface field. */
TEST(test_without_fi_hmem_the_iface_means_nothing)
{
    open_domain("verbs", SHAREABLE, 0, 0);
    assert_int_equal(use_as((struct fi_mr_attr){.iface = FI_HMEM_ROCR}, memory, PAGE, 0), 1);
}

TEST(test_a_gpu_allocation_is_one_registration_until_it_is_freed)
{
    char *const base = fake_page(0) + 512;

    open_domain("verbs", SHAREABLE, FI_HMEM, 0);
    for (uint64_t life = 1; life <= 2; life++) {
        fake_cuda_free_all();
        fake_cuda_allocate(base, 10 * PAGE, FAKE_CUDA_DEVICE);
        assert_int_equal(use_gpu(base + PAGE, 100, 0), life);
        assert_int_equal(use_gpu(base + 9 * PAGE, PAGE, FI_HMEM_DEVICE_ONLY), life);
        assert_ptr_equal(mock.last_range.iov_base, base);
        assert_int_equal(mock.last_range.iov_len, 10 * PAGE);
        assert_true(mock.last_attr.iface == FI_HMEM_CUDA && mock.last_attr.device.cuda == 3);
    }
}

TEST(test_gpu_allocations_never_share_a_registration)
{
    char *const base = fake_page(0);

    open_domain("verbs", SHAREABLE, FI_HMEM, 0);
    fake_cuda_allocate(base, 512, FAKE_CUDA_DEVICE);
    fake_cuda_allocate(base + 512, 512, FAKE_CUDA_DEVICE);
    for (int round = 0; round < 2; round++) {
        assert_int_equal(use_gpu(base, 512, 0), 1);
        assert_int_equal(use_gpu(base + 512, 512, 0), 2);
    }
    assert_int_equal(use_gpu(base + 500, 100, 0), 0);
}

TEST(test_gpu_memory_is_not_charged_as_host_memory)
{
    open_domain("verbs", SHAREABLE, FI_HMEM, 0);
    fake_cuda_allocate(fake_page(0), MIB, FAKE_CUDA_DEVICE);
    setenv("PINCACHE_MAX_BYTES", "64K", 1);
    const uint64_t key = use_gpu(fake_page(0), 1, 0);
    unsetenv("PINCACHE_MAX_BYTES");
    assert_int_equal(key, 1);
}

TEST(test_device_memory_that_no_id_describes_is_the_providers)
{
    open_domain("verbs", SHAREABLE, FI_HMEM, 0);
    fake_cuda_allocate(fake_page(0), PAGE, FAKE_CUDA_MANAGED);
    fake_cuda_allocate(fake_page(2), 2 * PAGE, FAKE_CUDA_TWO_MAPPINGS);
    fake_cuda_allocate(fake_page(6), PAGE, FAKE_CUDA_DEVICE);
    assert_int_equal(use_gpu(fake_page(0), 1, 0), 0);
    assert_int_equal(use_gpu(fake_page(2), 1, 0), 0);
    assert_int_equal(use_gpu(fake_page(5), 1, 0), 0);
    assert_int_equal(use_gpu(fake_page(6), 1, DMABUF), 0);
    assert_int_equal(use_as((struct fi_mr_attr){.iface = FI_HMEM_ROCR}, fake_page(6), 1, 0), 0);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        MOCK_ENTRY(test_a_domain_from_fi_domain2_is_served),
        MOCK_ENTRY(test_a_later_libfabrics_longer_structs_are_safe),
        MOCK_ENTRY(test_a_provider_that_knows_no_flags_is_served),
        MOCK_ENTRY(test_a_provider_that_pins_nothing_is_left_alone_in_silence),
        MOCK_ENTRY(test_a_provider_that_lost_its_cache_and_gets_none_is_named_once),
        MOCK_ENTRY(test_pincache_log_off_with_capitals_and_blanks_silences_the_hook),
        MOCK_ENTRY(test_libfabrics_own_cache_beside_ours_gets_a_warning),
        MOCK_ENTRY(test_registrations_that_end_with_an_event_are_the_providers),
        MOCK_ENTRY(test_an_authorization_key_is_the_providers),
        MOCK_ENTRY(test_without_fi_hmem_the_iface_means_nothing),
        MOCK_ENTRY(test_a_gpu_allocation_is_one_registration_until_it_is_freed),
        MOCK_ENTRY(test_gpu_allocations_never_share_a_registration),
        MOCK_ENTRY(test_gpu_memory_is_not_charged_as_host_memory),
        MOCK_ENTRY(test_device_memory_that_no_id_describes_is_the_providers),
    };
    void *const library = argc == 2 ? dlopen(argv[1], RTLD_NOW) : NULL;

    CHECK(library);
    hook = ((struct fi_provider * (*)(void)) dlsym(library, "fi_prov_ini"))();
    memory = map_pages(1);
    setenv("FI_MR_CACHE_MAX_COUNT", "0", 1);
    unsetenv("FI_MR_CACHE_MONITOR");
    return RUN_TESTS(tests);
}
