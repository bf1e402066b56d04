/* pincache_verbs_acquire_dmabuf() on the fake device, as Soft-RoCE has no dmabuf. A memfd stands for one. */
#include <fcntl.h>
#include <sys/stat.h>

#include "fake.h"

struct exporter {
    int file, last_copy, error, calls;
    uint64_t offset;
    void (*meanwhile)(struct exporter *exporter);
    struct pincache *cache;
};

static struct exporter exporter_new(void)
{
    const int file = memfd_create("dmabuf", 0);

    CHECK(ftruncate(file, 64 * MIB) == 0);
    return (struct exporter){.file = file};
}

static int export_fd(void *context, uint64_t *offset)
{
    struct exporter *const exporter = context;

    CHECK(*offset == 0);
    exporter->calls++;
    if (exporter->meanwhile)
        exporter->meanwhile(exporter);
    *offset = exporter->offset;
    return exporter->error ? exporter->error : (exporter->last_copy = dup(exporter->file));
}

static struct pincache_dmabuf allocation_of(struct exporter *exporter, uint64_t tag, char *base, size_t length)
{
    return (struct pincache_dmabuf){sizeof(struct pincache_dmabuf), tag, base, length, export_fd, exporter};
}

static bool is_from(struct pincache_verbs_keys keys, const struct exporter *exporter)
{
    struct stat file;

    return fstat(exporter->file, &file) == 0 && registered(keys).dmabuf_inode == file.st_ino;
}

static bool copy_is_closed(const struct exporter *exporter)
{
    return fcntl(exporter->last_copy, F_GETFD) < 0;
}

TEST(test_a_whole_allocation_is_exported_and_registered_once)
{
    struct pincache *const cache = open_fake(0, (struct pincache_config){0});
    struct exporter gpu = exporter_new();
    const struct pincache_dmabuf allocation = allocation_of(&gpu, 7, fake_page(0) + 512, 3 * MIB);
    struct pincache_verbs_keys keys;

    gpu.offset = MIB + 512;
    for (int round = 0; round < 3; round++) {
        assert_int_equal(pincache_verbs_acquire_dmabuf(cache, &allocation, PINCACHE_REMOTE_WRITE, &keys), 0);
        const struct fake_verbs_region region = registered(keys);
        assert_true(is_from(keys, &gpu) && copy_is_closed(&gpu));
        assert_int_equal(region.dmabuf_offset, gpu.offset);
        assert_int_equal(region.iova, (uintptr_t)allocation.base);
        assert_int_equal(region.length, allocation.length);
        assert_int_equal(region.access, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
        pincache_release(keys.lease);
    }
    assert_int_equal(gpu.calls, 1);
    /* A part of the allocation is a hit too. */
    assert_int_equal(pincache_lookup_tagged(cache, fake_page(5), 8, PINCACHE_DEVICE, 7, &keys.lease), 0);
    pincache_release(keys.lease);
    close_fake(cache);
    close(gpu.file);
}

TEST(test_a_new_allocation_at_the_same_address_gets_a_new_key)
{
    struct pincache *const cache = open_fake(0, (struct pincache_config){.reclaim = PINCACHE_RECLAIM_MANUAL});
    struct exporter first = exporter_new(), second = exporter_new();
    const struct pincache_dmabuf freed = allocation_of(&first, 1, fake_page(0), 2 * MIB);
    const struct pincache_dmabuf fresh = allocation_of(&second, 2, fake_page(0), MIB);
    struct pincache_verbs_keys old_keys, new_keys;

    assert_int_equal(pincache_verbs_acquire_dmabuf(cache, &freed, 0, &old_keys), 0);
    pincache_release(old_keys.lease);
    assert_int_equal(pincache_verbs_acquire_dmabuf(cache, &fresh, 0, &new_keys), 0);
    assert_true(is_from(new_keys, &second));
    pincache_progress(cache, 10);
    assert_false(fake_verbs_find(old_keys.rkey, NULL));
    pincache_release(new_keys.lease);
    close_fake(cache);
    close(first.file);
    close(second.file);
}

TEST(test_allocations_count_against_the_device_limit_alone)
{
    struct pincache *const cache =
        open_fake(0, (struct pincache_config){.max_bytes = PAGE, .max_device_bytes = 4 * MIB});
    struct exporter gpu = exporter_new();
    struct pincache_verbs_keys keys;

    use_once(cache, fake_page(0) - PAGE, PAGE);
    for (uint64_t i = 0; i < 10; i++) {
        const struct pincache_dmabuf allocation = allocation_of(&gpu, i + 1, fake_page(0) + i * 2 * MIB, 2 * MIB);

        assert_int_equal(pincache_verbs_acquire_dmabuf(cache, &allocation, 0, &keys), 0);
        assert_int_equal(registered(keys).length, 2 * MIB);
        assert_in_range(stats_of(cache).device_bytes, 2 * MIB, 4 * MIB);
        assert_int_equal(stats_of(cache).pinned_bytes, PAGE);
        pincache_release(keys.lease);
    }
    const struct pincache_dmabuf too_large = allocation_of(&gpu, 99, fake_page(0), 5 * MIB);
    assert_int_equal(pincache_verbs_acquire_dmabuf(cache, &too_large, 0, &keys), -ENOMEM);
    assert_int_equal(gpu.calls, 10);
    close_fake(cache);
    close(gpu.file);
}

TEST(test_of_the_extra_flags_only_relaxed_ordering_is_passed_on)
{
    struct pincache *const cache = open_fake(IBV_ACCESS_RELAXED_ORDERING | IBV_ACCESS_MW_BIND | IBV_ACCESS_ON_DEMAND,
                                             (struct pincache_config){.access = PINCACHE_REMOTE_READ});
    struct exporter gpu = exporter_new();
    const struct pincache_dmabuf allocation = allocation_of(&gpu, 1, fake_page(0), MIB);
    struct pincache_verbs_keys keys;

    assert_int_equal(pincache_verbs_acquire_dmabuf(cache, &allocation, 0, &keys), 0);
    assert_int_equal(registered(keys).access, IBV_ACCESS_RELAXED_ORDERING | IBV_ACCESS_REMOTE_READ);
    pincache_release(keys.lease);
    close_fake(cache);
    close(gpu.file);
}

TEST(test_failures_are_passed_on_and_leak_no_descriptor)
{
    struct pincache *const cache = open_fake(0, (struct pincache_config){0});
    struct exporter gpu = exporter_new();
    const struct pincache_dmabuf allocation = allocation_of(&gpu, 1, fake_page(0), MIB);
    struct pincache_verbs_keys keys = {NULL, 1, 2};
    const size_t descriptors = open_descriptors();

    gpu.error = -ENODEV;
    assert_int_equal(pincache_verbs_acquire_dmabuf(cache, &allocation, 0, &keys), -ENODEV);
    gpu.error = 0;
    gpu.offset = 1;
    assert_int_equal(pincache_verbs_acquire_dmabuf(cache, &allocation, 0, &keys), -EINVAL);
    gpu.offset = 0;
    fake_verbs_set(&(struct fake_verbs_settings){.dmabuf_error = EOPNOTSUPP});
    assert_int_equal(pincache_verbs_acquire_dmabuf(cache, &allocation, 0, &keys), -EOPNOTSUPP);
    fake_verbs_set(&(struct fake_verbs_settings){.dmabuf_error = ENOMEM});
    assert_int_equal(pincache_verbs_acquire_dmabuf(cache, &allocation, 0, &keys), -ENOMEM);
    assert_true(!keys.lease && keys.lkey == 1 && keys.rkey == 2);
    assert_int_equal(open_descriptors(), descriptors);
    assert_int_equal(stats_of(cache).device_bytes, 0);
    close_fake(cache);
    close(gpu.file);
}

TEST(test_bad_arguments_are_refused_before_any_export)
{
    struct pincache *const cache = open_fake(0, (struct pincache_config){0});
    struct exporter gpu = {0};
    const struct pincache_dmabuf good = allocation_of(&gpu, 1, fake_page(0), MIB);
    struct pincache_dmabuf bad[] = {good, good, good, good};
    struct {
        struct pincache_dmabuf known;
        uint64_t unknown;
    } newer = {good, 1};
    struct pincache_verbs_keys keys;

    bad[0].struct_size = 0;
    bad[1].tag = 0;
    bad[2].length = 0;
    bad[3].export_fd = NULL;
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        assert_int_equal(pincache_verbs_acquire_dmabuf(cache, &bad[i], 0, &keys), -EINVAL);
    assert_int_equal(pincache_verbs_acquire_dmabuf(NULL, &good, 0, &keys), -EINVAL);
    assert_int_equal(pincache_verbs_acquire_dmabuf(cache, NULL, 0, &keys), -EINVAL);
    assert_int_equal(pincache_verbs_acquire_dmabuf(cache, &good, 0, NULL), -EINVAL);
    assert_int_equal(pincache_verbs_acquire_dmabuf(cache, &good, 1U << 30, &keys), -EINVAL);
    newer.known.struct_size = sizeof(newer);
    assert_int_equal(pincache_verbs_acquire_dmabuf(cache, &newer.known, 0, &keys), -E2BIG);
    assert_int_equal(gpu.calls, 0);
    close_fake(cache);
}

/* The backend must not interpret a caller's arg, even one that points to a struct pincache_dmabuf. */
static void acquire_tagged_with_an_arg(struct exporter *exporter)
{
    struct pincache_dmabuf arg = allocation_of(exporter, 5, fake_page(9000), PAGE);
    struct fake_verbs_region region;
    struct pincache_lease *lease;

    CHECK(pincache_acquire_tagged(exporter->cache, arg.base, PAGE, PINCACHE_DEVICE, 5, &arg, &lease) == 0);
    CHECK(pincache_lease_region(lease)->arg == &arg);
    CHECK(fake_verbs_find(pincache_verbs_mr(pincache_lease_region(lease))->lkey, &region));
    CHECK(region.addr == arg.base && region.dmabuf_inode == 0);
    pincache_release(lease);
}

TEST(test_a_tagged_request_with_its_own_arg_goes_to_ibv_reg_mr)
{
    struct exporter gpu = {.cache = open_fake(0, (struct pincache_config){0})};

    acquire_tagged_with_an_arg(&gpu);
    assert_int_equal(gpu.calls, 0);
    close_fake(gpu.cache);
}

static void acquire_other_memory(struct exporter *exporter)
{
    struct exporter inner = exporter_new();
    const struct pincache_dmabuf allocation = allocation_of(&inner, 2, fake_page(5000), PAGE);
    struct pincache_verbs_keys keys;

    CHECK(pincache_verbs_acquire_dmabuf(exporter->cache, &allocation, 0, &keys) == 0 && is_from(keys, &inner));
    pincache_release(keys.lease);
    close(inner.file);
    acquire_tagged_with_an_arg(exporter);
}

TEST(test_an_export_may_call_the_cache)
{
    struct exporter gpu = exporter_new();
    const struct pincache_dmabuf allocation = allocation_of(&gpu, 1, fake_page(0), MIB);
    struct pincache_verbs_keys keys;

    gpu.cache = open_fake(0, (struct pincache_config){0});
    gpu.meanwhile = acquire_other_memory;
    assert_int_equal(pincache_verbs_acquire_dmabuf(gpu.cache, &allocation, 0, &keys), 0);
    assert_true(is_from(keys, &gpu));
    assert_int_equal(stats_of(gpu.cache).regions, 3);
    pincache_release(keys.lease);
    close_fake(gpu.cache);
    close(gpu.file);
}

static void acquire_own_allocations(struct crew *crew, size_t index)
{
    struct exporter gpu = exporter_new();
    struct pincache_verbs_keys keys;

    for (uint64_t tag = 1; tag <= 200; tag++) {
        const struct pincache_dmabuf allocation = allocation_of(&gpu, tag, lone_page(index), PAGE);

        CHECK(pincache_verbs_acquire_dmabuf(crew->shared, &allocation, 0, &keys) == 0 && is_from(keys, &gpu));
        pincache_release(keys.lease);
    }
    CHECK(gpu.calls == 200);
    close(gpu.file);
}

TEST(test_each_thread_exports_its_own_allocation)
{
    struct pincache *const cache = open_fake(0, (struct pincache_config){0});
    struct crew crew;

    crew_start(&crew, 4, acquire_own_allocations, cache);
    crew_join(&crew);
    close_fake(cache);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_a_whole_allocation_is_exported_and_registered_once),
        ENTRY(test_a_new_allocation_at_the_same_address_gets_a_new_key),
        ENTRY(test_allocations_count_against_the_device_limit_alone),
        ENTRY(test_of_the_extra_flags_only_relaxed_ordering_is_passed_on),
        ENTRY(test_failures_are_passed_on_and_leak_no_descriptor),
        ENTRY(test_bad_arguments_are_refused_before_any_export),
        ENTRY(test_a_tagged_request_with_its_own_arg_goes_to_ibv_reg_mr),
        ENTRY(test_an_export_may_call_the_cache),
        ENTRY(test_each_thread_exports_its_own_allocation),
    };

    return RUN_TESTS(tests);
}
