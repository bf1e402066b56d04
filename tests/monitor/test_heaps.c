/* Watching memory that grows must not use up the process's mappings, nor break its mremap. */
#include "monitor/inspect.h"

enum { BLOCK = 8192, FEW_MAPPINGS = 40 };

static struct recorder *open_small(void)
{
    require_monitor();
    struct recorder *const recorder = recorder_new();
    struct pincache_config config = recorder_config(recorder, PINCACHE_MONITOR_KERNEL);

    config.max_regions = 64;
    config.max_bytes = 4 * MIB;
    CHECK(pincache_open(&config, &recorder->cache) == 0);
    return recorder;
}

static void send_new(struct recorder *recorder, char *block, size_t size)
{
    CHECK(block && block != MAP_FAILED);
    block[0] = block[size - 1] = 1;
    use(recorder, block, size, 0);
}

struct heap_trial {
    size_t blocks, size;
};

/* The blocks stay allocated, so this runs in a child. */
static void *send_and_keep(void *argument)
{
    const struct heap_trial *const trial = argument;
    struct recorder *const recorder = open_small();
    const size_t before = count_mappings();

    for (size_t i = 0; i < trial->blocks; i++)
        send_new(recorder, malloc(trial->size), trial->size);
    CHECK(SANITIZED || count_mappings() < before + FEW_MAPPINGS);
    CHECK(stats_of(recorder->cache).uncached < trial->blocks / 10);
    recorder_close(recorder);
    return NULL;
}

static void send_from_this_thread(void *trial)
{
    send_and_keep(trial);
}

static void send_from_a_new_thread(void *trial)
{
    join(spawn(send_and_keep, trial));
}

TEST(test_a_threads_arena_stays_one_mapping)
{
    require_monitor();
    in_child(send_from_a_new_thread, &(struct heap_trial){shrunk(3000), BLOCK});
}

TEST(test_the_brk_heap_stays_one_mapping)
{
    require_monitor();
    in_child(send_from_this_thread, &(struct heap_trial){shrunk(3000), BLOCK});
    /* Several of these small blocks lie in the heap's last page at once, and none may be taken for a reused one. */
    in_child(send_from_this_thread, &(struct heap_trial){shrunk(20000), 1000});
}

static void reuse_the_last_page(void *unused)
{
    struct recorder *const recorder = open_small();
    char *const start = sbrk((intptr_t)(4 * PAGE)), *const top = start + 4 * PAGE - 64;

    (void)unused;
    memset(start, 1, 4 * PAGE);
    use_and_hit(recorder, start, PAGE);
    CHECK(goes_uncached(recorder, top, 64, PINCACHE_UNCACHED_HEAP_END));
    const uint64_t first = use_and_hit(recorder, top, 64);
    CHECK(madvise(top - (uintptr_t)top % PAGE, PAGE, MADV_DONTNEED) == 0);
    CHECK(use(recorder, top, 64, 0) != first);
    recorder_close(recorder);
}

TEST(test_the_heaps_last_page_is_cached_once_it_is_used_again)
{
    require_monitor();
    in_child(reuse_the_last_page, NULL);
}

TEST(test_a_reserve_that_is_committed_in_steps_can_be_remapped)
{
    enum { STEPS = 2 };
    struct recorder *const recorder = open_watching();

    for (size_t step = PAGE; step <= 256 * PAGE; step *= 16) {
        char *const memory = mmap(NULL, STEPS * step, PROT_NONE, ANONYMOUS, -1, 0);

        for (size_t i = 0; i < STEPS; i++) {
            assert_int_equal(mprotect(memory + i * step, step, READ_WRITE), 0);
            memset(memory + i * step, 7, step);
            use_and_hit(recorder, memory + i * step, step);
        }
        char *const moved = mremap(memory, STEPS * step, 100 * step, MREMAP_MAYMOVE);
        assert_true(moved != MAP_FAILED && moved[0] == 7 && moved[STEPS * step - 1] == 7);
        assert_int_equal(munmap(moved, 100 * step), 0);
    }
    recorder_close(recorder);
}

TEST(test_nothing_but_the_reserve_above_is_watched_with_a_mapping)
{
    struct recorder *const recorder = open_watching();
    char *const memory = map_pages(8);

    assert_int_equal(mprotect(memory + PAGE, PAGE, PROT_NONE) | mprotect(memory + 3 * PAGE, PAGE, PROT_NONE), 0);
    assert_int_equal(mprotect(memory + 6 * PAGE, PAGE, PROT_READ) | mprotect(memory + 7 * PAGE, PAGE, PROT_NONE), 0);
    use_and_hit(recorder, memory + 2 * PAGE, PAGE);
    use_and_hit(recorder, memory + 6 * PAGE, PAGE);
    for (size_t i = 0; i < 8; i++)
        assert_int_equal(is_watched(memory + i * PAGE, PAGE), i == 2 || i == 3 || i == 6);
    unmap_pages(memory, 8);
    recorder_close(recorder);
}

TEST(test_a_reserve_that_the_kernel_refuses_does_not_stop_caching)
{
    struct recorder *const recorder = open_watching();
    char *const memory = map_pages(8), *const reserve = memory + 4 * PAGE;
    const int uffd = host_uffd();

    assert_int_equal(mprotect(reserve, 4 * PAGE, PROT_NONE), 0);
    assert_int_equal(host_register(uffd, reserve, 4 * PAGE, UFFDIO_REGISTER_MODE_MISSING), 0);
    use_and_hit(recorder, memory, 4 * PAGE);
    close(uffd);
    unmap_pages(memory, 8);
    recorder_close(recorder);
}

static size_t budget(void)
{
    FILE *const file = fopen("/proc/sys/vm/max_map_count", "r");
    char line[32];

    CHECK(file && fgets(line, sizeof(line), file));
    fclose(file);
    const size_t eighth = strtoul(line, NULL, 10) / 8;
    return eighth < 1 << 17 ? eighth : 1 << 17;
}

/* Each piece is mapped just below the previous one, as the kernel would place it. Unwatched, they would all join. */
TEST(test_separate_mappings_are_held_to_a_budget)
{
    struct recorder *const recorder = open_small();
    const size_t allowed = budget(), pieces = allowed + 500, before = count_mappings();
    char *const memory = map_pages(pieces), *const oldest = memory + (pieces - 1) * PAGE;

    assert_int_equal(mprotect(memory, pieces * PAGE, PROT_NONE), 0);
    for (char *piece = oldest; piece >= memory; piece -= PAGE)
        send_new(recorder, mmap(piece, PAGE, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0), PAGE);
    assert_in_range(stats_of(recorder->cache).uncached_by[PINCACHE_UNCACHED_BUDGET], 500, 510);
    assert_true(SANITIZED || count_mappings() < before + allowed + FEW_MAPPINGS);

    /* An invalidation leaves its mapping watched, and so frees none of the budget. An unmap does. */
    pincache_invalidate(recorder->cache, memory, pieces * PAGE);
    assert_true(goes_uncached(recorder, memory, PAGE, PINCACHE_UNCACHED_BUDGET));
    use_and_hit(recorder, oldest, PAGE);
    assert_true(mmap(oldest - 9 * PAGE, 10 * PAGE, PROT_NONE, ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED);
    use_and_hit(recorder, memory, PAGE);
    unmap_pages(memory, pieces);
    recorder_close(recorder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_a_threads_arena_stays_one_mapping),
        ENTRY(test_the_brk_heap_stays_one_mapping),
        ENTRY(test_the_heaps_last_page_is_cached_once_it_is_used_again),
        ENTRY(test_a_reserve_that_is_committed_in_steps_can_be_remapped),
        ENTRY(test_nothing_but_the_reserve_above_is_watched_with_a_mapping),
        ENTRY(test_a_reserve_that_the_kernel_refuses_does_not_stop_caching),
        ENTRY(test_separate_mappings_are_held_to_a_budget),
    };

    return RUN_TESTS(tests);
}
