/* On a kernel with no usable userfaultfd, WIDE caches and AUTO does not. "make test-old-kernel" boots one. */
#include "support/recorder.h"

enum { PAGES = 4 };

static char static_data[1 << 16];

TEST(test_the_kernel_monitor_is_refused)
{
    struct recorder *const recorder = recorder_new();
    const struct pincache_config config = recorder_config(recorder, PINCACHE_MONITOR_KERNEL);

    assert_int_not_equal(monitor_error(), 0);
    assert_true(pincache_open(&config, &recorder->cache) < 0);
    free(recorder);
}

TEST(test_auto_pins_for_each_use_and_says_so)
{
    char *const memory = map_pages(PAGES);

    capture_begin();
    struct recorder *const recorder = recorder_open(PINCACHE_MONITOR_AUTO, PINCACHE_RECLAIM_THREAD);
    assert_non_null(strstr(capture_end(), "userfaultfd"));
    assert_int_equal(stats_of(recorder->cache).monitor, PINCACHE_MONITOR_OFF);
    assert_int_equal(use(recorder, memory, PAGE, 0), 1);
    assert_int_equal(use(recorder, memory, PAGE, 0), 2);
    recorder_close(recorder);
    unmap_pages(memory, PAGES);
}

TEST(test_wide_caches_every_kind_of_memory_until_it_goes)
{
    struct recorder *const recorder = recorder_open(PINCACHE_MONITOR_WIDE, PINCACHE_RECLAIM_THREAD);
    char *const private = map_pages(PAGES), *const shared = map_pages(PAGES), *const block = calloc(1, MIB);
    const volatile uintptr_t block_address = (uintptr_t)block; /* or gcc warns of a use after free */
    char stack[64] = {0};

    assert_ptr_equal(mmap(shared, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0), shared);
    use_and_hit(recorder, private, PAGE);
    use_and_hit(recorder, shared, PAGE);
    use_and_hit(recorder, block, MIB);
    use_and_hit(recorder, stack, sizeof(stack));
    use_and_hit(recorder, static_data, sizeof(static_data));

    assert_int_equal(madvise(private, PAGE, MADV_DONTNEED), 0);
    assert_false(is_cached(recorder, private, PAGE, 0));
    assert_int_equal(madvise(shared, PAGE, MADV_REMOVE), 0);
    assert_false(is_cached(recorder, shared, PAGE, 0));
    free(block);
    assert_false(is_cached(recorder, (const void *)block_address, MIB, 0)); // NOLINT(clang-analyzer-unix.Malloc)
    recorder_close(recorder);
    unmap_pages(private, PAGES);
    unmap_pages(shared, PAGES);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_the_kernel_monitor_is_refused),
        ENTRY(test_auto_pins_for_each_use_and_says_so),
        ENTRY(test_wide_caches_every_kind_of_memory_until_it_goes),
    };

    return RUN_TESTS(tests);
}
