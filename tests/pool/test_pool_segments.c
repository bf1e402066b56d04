/* The pool's segments: where they come from, the limits on them, and how they go back. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "support/pool_rig.h"

static struct rig *open_plain(enum pincache_reclaim reclaim)
{
    return rig_open((struct rig_options){.segment_size = SEGMENT, .reclaim = reclaim});
}

TEST(test_compact_gives_back_the_empty_segments_unpinned)
{
    for (enum pincache_reclaim reclaim = PINCACHE_RECLAIM_THREAD; reclaim <= PINCACHE_RECLAIM_MANUAL; reclaim++) {
        struct rig *const rig = open_plain(reclaim);
        char *blocks[6];

        use(rig->recorder, fake_page(0), PAGE, 0);
        for (size_t i = 0; i < ARRAY_SIZE(blocks); i++)
            blocks[i] = rig_alloc(rig, SEGMENT / 2, 0);
        assert_int_equal(pincache_pool_compact(rig->pool), 0);
        use(rig->recorder, blocks[1], 1, PINCACHE_REMOTE_READ);
        for (size_t i = 0; i < 5; i++)
            rig_free(rig, blocks[i]);
        assert_int_equal(get(&rig->frees), 0);
        assert_int_equal(pincache_pool_compact(rig->pool), 2);
        assert_int_equal(get(&rig->frees), 2);
        assert_false(is_cached(rig->recorder, blocks[1], 1, 0));
        assert_true(is_cached(rig->recorder, blocks[5], 1, 0));
        assert_true(is_cached(rig->recorder, fake_page(0), PAGE, 0));
        assert_int_equal(pincache_pool_compact(rig->pool), 0);
        rig_close(rig, 0);
    }
}

TEST(test_a_segment_that_a_caller_leases_goes_back_and_is_unpinned_later)
{
    struct rig *const rig = open_plain(PINCACHE_RECLAIM_MANUAL);
    char *const block = rig_alloc(rig, 100, 0);
    struct pincache_lease *const lease = lease_on(rig->recorder, block, 100, 0);

    rig_free(rig, block);
    assert_int_equal(pincache_pool_compact(rig->pool), 1);
    assert_int_equal(times_unpinned(rig->recorder, 1), 0);
    assert_false(is_cached(rig->recorder, block, 100, 0));
    pincache_release(lease);
    assert_int_equal(pincache_progress(rig->recorder->cache, 9), 1);
    rig_close(rig, 1);
}

TEST(test_a_segment_is_kept_until_its_unpin_succeeds)
{
    for (enum pincache_reclaim reclaim = PINCACHE_RECLAIM_THREAD; reclaim <= PINCACHE_RECLAIM_MANUAL; reclaim++) {
        struct rig *const rig =
            rig_open((struct rig_options){.segment_size = SEGMENT, .max_bytes = SEGMENT, .reclaim = reclaim});

        rig_free(rig, rig_alloc(rig, 100, 0));
        set(&rig->unpin_error, EBUSY);
        assert_int_equal(pincache_pool_compact(rig->pool), -EIO);
        assert_int_equal(pincache_pool_compact(rig->pool), -EIO);
        assert_int_equal(rig_refusal(rig, 100, 0), -ENOMEM);
        assert_int_equal(get(&rig->frees), 0);
        set(&rig->unpin_error, 0);
        /* The cache's thread may be in the middle of one last failure. */
        WAIT_UNTIL(reclaim == PINCACHE_RECLAIM_MANUAL || get(&rig->recorder->unpins));
        assert_int_equal(pincache_pool_compact(rig->pool), 1);
        rig_alloc(rig, 100, 0);
        rig_close(rig, 0);
    }
}

static int refuse_the_fake_page(struct recorder *recorder, const struct registration *registration)
{
    (void)recorder;
    return registration->region.addr == fake_page(0) ? -EBUSY : 0;
}

TEST(test_another_region_that_will_not_unpin_does_not_hinder_the_pool)
{
    struct recorder *const recorder = open_manual();
    struct pincache_pool *pool;
    void *block;

    recorder->on_unpin = refuse_the_fake_page;
    use(recorder, fake_page(0), PAGE, PINCACHE_UNCACHED);
    assert_int_equal(pincache_pool_create(recorder->cache, NULL, &pool), 0);
    assert_int_equal(pincache_pool_alloc(pool, 1, 0, &block, NULL), 0);
    assert_int_equal(pincache_pool_free(pool, block), 0);
    assert_int_equal(pincache_pool_compact(pool), 1);
    assert_int_equal(get(&recorder->unpins), 1);
    pincache_pool_destroy(pool);
    recorder->on_unpin = NULL;
    recorder_close(recorder);
}

TEST(test_destroy_gives_back_everything_though_unpins_fail)
{
    struct rig *const rig = open_plain(PINCACHE_RECLAIM_MANUAL);

    rig_alloc(rig, SEGMENT, 0);
    rig_free(rig, rig_alloc(rig, SEGMENT, 0));
    set(&rig->unpin_error, EBUSY);
    assert_int_equal(pincache_pool_compact(rig->pool), -EIO);
    rig_close(rig, 2);
}

TEST(test_a_failure_of_the_source_or_of_pin_loses_nothing)
{
    struct rig *const rig = rig_open((struct rig_options){.segment_size = SEGMENT, .max_bytes = SEGMENT});

    rig->source_empty = true;
    assert_int_equal(rig_refusal(rig, 100, 0), -ENOMEM);
    rig->source_empty = false;
    set(&rig->pin_error, EFAULT);
    assert_int_equal(rig_refusal(rig, 100, 0), -EFAULT);
    set(&rig->pin_error, ENOMEM);
    assert_int_equal(rig_refusal(rig, 100, 0), -ENOMEM);
    set(&rig->pin_error, 0);
    rig->extra = -PAGE;
    assert_int_equal(rig_refusal(rig, 100, 0), -ENOMEM);
    rig->extra = PAGE;
    assert_int_equal(rig_refusal(rig, 100, 0), -ENOMEM);
    rig->extra = 0;
    assert_int_equal(get(&rig->bytes), 0);
    rig_alloc(rig, SEGMENT, 0);
    rig_close(rig, 0);
}

TEST(test_what_the_source_adds_is_used)
{
    struct rig *const rig = open_plain(PINCACHE_RECLAIM_MANUAL);

    rig->extra = SEGMENT;
    rig_alloc(rig, SEGMENT, 0);
    rig_alloc(rig, SEGMENT, 0);
    assert_int_equal(get(&rig->allocs), 1);
    rig_close(rig, 0);
}

TEST(test_segments_that_share_a_page_pin_only_their_own_pages)
{
    struct rig *const rig = open_plain(PINCACHE_RECLAIM_MANUAL);

    rig->offset = 24;
    char *const first = rig_alloc(rig, SEGMENT, 0), *const second = rig_alloc(rig, SEGMENT - PAGE, 0);
    assert_ptr_equal(first, rig->arena + PAGE);
    assert_int_equal(stats_of(rig->recorder->cache).pinned_bytes, 2 * SEGMENT - PAGE);
    rig_alloc(rig, SEGMENT, SEGMENT);
    rig_free(rig, second);
    assert_int_equal(pincache_pool_compact(rig->pool), 1);
    assert_true(is_cached(rig->recorder, first, SEGMENT, 0));
    rig_close(rig, 0);
}

TEST(test_a_new_segment_never_inherits_a_region)
{
    struct rig *const rig = open_plain(PINCACHE_RECLAIM_MANUAL);
    const uint64_t earlier = use(rig->recorder, rig->arena, SEGMENT, PINCACHE_LOCAL_WRITE);

    assert_ptr_equal(rig_alloc(rig, 100, 0), rig->arena);
    assert_int_not_equal(use(rig->recorder, rig->arena, 100, 0), earlier);
    rig_close(rig, 0);
}

TEST(test_regions_outlast_flush_and_invalidation)
{
    struct rig *const rig = open_plain(PINCACHE_RECLAIM_MANUAL);
    const struct pincache_region *region;
    void *block = rig_alloc(rig, 100, 0);

    assert_int_equal(pincache_flush(rig->recorder->cache), 0);
    assert_int_equal(pincache_close(rig->recorder->cache), -EBUSY);
    assert_true(is_cached(rig->recorder, block, 100, 0));
    pincache_invalidate(rig->recorder->cache, block, 100);
    assert_int_equal(pincache_flush(rig->recorder->cache), 0);
    assert_int_equal(pincache_pool_alloc(rig->pool, 100, 0, &block, &region), 0);
    assert_int_equal(((const struct registration *)region->handle)->number, 1);
    assert_int_equal(get(&rig->recorder->unpins), 0);
    assert_int_equal(use(rig->recorder, block, 100, 0), 2);
    rig_close(rig, 0);
}

TEST(test_max_bytes_can_be_used_up_but_not_passed)
{
    struct rig *const rig = rig_open((struct rig_options){.segment_size = SEGMENT, .max_bytes = 5 * SEGMENT / 2 + 1});
    char *halves[5];

    for (size_t i = 0; i < ARRAY_SIZE(halves); i++)
        halves[i] = rig_alloc(rig, SEGMENT / 2, 0);
    assert_int_equal(rig_refusal(rig, 1, 0), -ENOMEM);
    for (size_t i = 0; i < ARRAY_SIZE(halves); i++)
        rig_free(rig, halves[i]);
    assert_int_equal(rig_refusal(rig, 3 * SEGMENT, 0), -ENOMEM);
    assert_int_equal(get(&rig->frees), 0);
    rig_alloc(rig, 5 * SEGMENT / 2, 0);
    assert_int_equal(get(&rig->frees), 3);
    rig_close(rig, 0);
}

TEST(test_default_sizes_fit_any_limit_of_the_cache)
{
    const size_t limits[] = {PAGE, 3 * PAGE, SEGMENT, 8 * MIB, 11 * MIB};

    for (size_t i = 0; i < ARRAY_SIZE(limits); i++) {
        struct rig *const rig = rig_open((struct rig_options){.cache_bytes = limits[i]});

        rig_alloc(rig, PAGE, 0);
        assert_true(get(&rig->bytes) == PAGE || get(&rig->bytes) <= limits[i] / 4);
        for (size_t used = PAGE; used < limits[i]; used += PAGE)
            rig_alloc(rig, PAGE, 0);
        assert_int_equal(rig_refusal(rig, 1, 0), -ENOMEM);
        rig_close(rig, 0);
    }
}

TEST(test_default_segments_shrink_to_what_other_leases_leave)
{
    struct rig *const rig = rig_open((struct rig_options){.cache_bytes = 8 * MIB});
    struct pincache_lease *const lease = lease_on(rig->recorder, fake_page(0), 8 * MIB - 3 * PAGE, 0);

    for (size_t i = 0; i < 3; i++)
        rig_alloc(rig, PAGE, 0);
    assert_int_equal(rig_refusal(rig, 1, 0), -EAGAIN);
    pincache_release(lease);
    rig_alloc(rig, MIB, 0);
    rig_close(rig, 0);
}

TEST(test_default_segments_grow_with_the_pool)
{
    struct rig *const rig = rig_open((struct rig_options){0});

    for (size_t live = MIB; live <= 200 * MIB; live += MIB) {
        rig_alloc(rig, MIB, 0);
        assert_true(get(&rig->bytes) <= live + live / 16 + 2 * MIB);
    }
    assert_true(get(&rig->allocs) < 60);
    rig_close(rig, 0);
}

TEST(test_ever_larger_blocks_leave_at_most_four_times_the_peak_pinned)
{
    for (size_t kept = 0; kept <= 64 * MIB; kept += 64 * MIB) {
        struct rig *const rig = rig_open((struct rig_options){0});

        for (size_t i = 0; i < kept / MIB; i++)
            rig_alloc(rig, MIB, 0);
        for (size_t size = MIB; size <= 256 * MIB; size += MIB) {
            rig_free(rig, rig_alloc(rig, size, 0));
            assert_in_range(get(&rig->recorder->bytes), size, 4 * (kept + size));
        }
        rig_close(rig, 0);
    }
}

TEST(test_a_pattern_that_repeats_stops_pinning)
{
    struct rig *const rig = rig_open((struct rig_options){0});
    uint64_t pins = 0;

    for (size_t round = 0; round < 4; round++) {
        char *small[24];

        pins = get(&rig->recorder->pins);
        for (size_t i = 0; i < ARRAY_SIZE(small); i++)
            small[i] = rig_alloc(rig, MIB, 0);
        for (size_t i = 0; i < ARRAY_SIZE(small); i++)
            rig_free(rig, small[i]);
        for (size_t size = 4 * MIB; size <= 32 * MIB; size += 4 * MIB)
            rig_free(rig, rig_alloc(rig, size, 0));
    }
    assert_int_equal(get(&rig->recorder->pins), pins);
    rig_close(rig, 0);
}

/* Whether the mapping at @addr has been advised to use huge pages. */
static bool wants_huge_pages(const void *addr)
{
    FILE *const maps = fopen("/proc/self/smaps", "re");
    bool inside = false, advised = false;
    char line[512];

    CHECK(maps);
    while (fgets(line, sizeof(line), maps)) {
        char *rest;
        const uintptr_t start = strtoul(line, &rest, 16);

        if (*rest == '-')
            inside = start <= (uintptr_t)addr && (uintptr_t)addr < strtoul(rest + 1, NULL, 16);
        advised |= inside && strncmp(line, "VmFlags:", 8) == 0 && strstr(line, " hg");
    }
    fclose(maps);
    return advised;
}

TEST(test_mapped_segments_are_aligned_writable_and_unmapped_in_the_end)
{
    const size_t huge = PAGE * PAGE / 8;
    struct recorder *const recorder = open_manual();
    const struct pincache_region *region;
    struct pincache_pool *pool;
    void *large, *aligned;

    assert_int_equal(pincache_pool_create(recorder->cache, NULL, &pool), 0);
    assert_int_equal(pincache_pool_alloc(pool, huge + 1, 0, &large, &region), 0);
    assert_int_equal(region->access, PINCACHE_LOCAL_WRITE);
    assert_int_equal((uintptr_t)large % huge, 0);
    assert_int_equal(wants_huge_pages(large), access("/sys/kernel/mm/transparent_hugepage", F_OK) == 0);
    ((char *)large)[huge] = 1;
    assert_int_equal(pincache_pool_alloc(pool, 2 * MIB, 1024 * MIB, &aligned, &region), 0);
    assert_int_equal((uintptr_t)aligned % (1024 * MIB), 0);
    assert_in_range(region->length, 2 * MIB, 64 * MIB);
    assert_int_equal(pincache_pool_alloc(pool, SIZE_MAX / 16, 0, &aligned, NULL), -ENOMEM);
    assert_int_equal(pincache_pool_alloc(pool, 1, SIZE_MAX / 16 + 1, &aligned, NULL), -ENOMEM);
    assert_int_equal(msync(large, huge, MS_ASYNC), 0);
    pincache_pool_destroy(pool);
    assert_int_equal(msync(large, huge, MS_ASYNC), -1);
    assert_int_equal(stats_of(recorder->cache).regions, 0);
    recorder_close(recorder);
}

/* From now on a system call, other than exit, ends the process. A sanitizer needs some, so there only ioctl does. */
static void forbid_system_calls(void)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SANITIZED ? SYS_ioctl : SYS_exit_group, SANITIZED, !SANITIZED),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };

    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ARRAY_SIZE(steps), steps}) == 0);
}

static void hit_without_system_calls(void *monitor)
{
    struct recorder *const recorder = recorder_open(*(enum pincache_monitor *)monitor, PINCACHE_RECLAIM_MANUAL);
    const struct pincache_region *region;
    struct pincache_pool *pool;
    void *addr;

    CHECK(pincache_pool_create(recorder->cache, NULL, &pool) == 0);
    CHECK(pincache_pool_alloc(pool, 1, 0, &addr, NULL) == 0);
    forbid_system_calls();
    for (size_t i = 0; i < 50; i++) {
        CHECK(pincache_pool_alloc(pool, 20000, 0, &addr, &region) == 0);
        check_block(recorder, addr, 20000, region);
        CHECK(i % 2 || pincache_pool_free(pool, addr) == 0);
    }
    CHECK(get(&recorder->pins) == 1);
}

TEST(test_pool_memory_hits_with_no_system_call_under_every_monitor)
{
    in_child(hit_without_system_calls, &(enum pincache_monitor){PINCACHE_MONITOR_HOST});
    in_child(hit_without_system_calls, &(enum pincache_monitor){PINCACHE_MONITOR_OFF});
    require_monitor();
    in_child(hit_without_system_calls, &(enum pincache_monitor){PINCACHE_MONITOR_KERNEL});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_compact_gives_back_the_empty_segments_unpinned),
        ENTRY(test_a_segment_that_a_caller_leases_goes_back_and_is_unpinned_later),
        ENTRY(test_a_segment_is_kept_until_its_unpin_succeeds),
        ENTRY(test_another_region_that_will_not_unpin_does_not_hinder_the_pool),
        ENTRY(test_destroy_gives_back_everything_though_unpins_fail),
        ENTRY(test_a_failure_of_the_source_or_of_pin_loses_nothing),
        ENTRY(test_what_the_source_adds_is_used),
        ENTRY(test_segments_that_share_a_page_pin_only_their_own_pages),
        ENTRY(test_a_new_segment_never_inherits_a_region),
        ENTRY(test_regions_outlast_flush_and_invalidation),
        ENTRY(test_max_bytes_can_be_used_up_but_not_passed),
        ENTRY(test_default_sizes_fit_any_limit_of_the_cache),
        ENTRY(test_default_segments_shrink_to_what_other_leases_leave),
        ENTRY(test_default_segments_grow_with_the_pool),
        ENTRY(test_ever_larger_blocks_leave_at_most_four_times_the_peak_pinned),
        ENTRY(test_a_pattern_that_repeats_stops_pinning),
        ENTRY(test_mapped_segments_are_aligned_writable_and_unmapped_in_the_end),
        ENTRY(test_pool_memory_hits_with_no_system_call_under_every_monitor),
    };

    return RUN_TESTS(tests);
}
