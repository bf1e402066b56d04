/* The pool's blocks: placing, joining, resizing, and bad input. */
#include "support/pool_rig.h"
#include "support/reuse.h"

static struct rig *open_plain(void)
{
    return rig_open((struct rig_options){.segment_size = SEGMENT});
}

static struct rig *open_with_memory(size_t max_bytes)
{
    return rig_open((struct rig_options){.segment_size = SEGMENT, .max_bytes = max_bytes, .unchecked = true});
}

static char *resized(struct rig *rig, void *addr, size_t size)
{
    const struct pincache_region *region;

    assert_int_equal(pincache_pool_realloc(rig->pool, &addr, size, &region), 0);
    check_block(rig->recorder, addr, size, region);
    return addr;
}

TEST(test_blocks_fill_a_segment_that_is_pinned_once)
{
    struct rig *const rig = open_plain();
    void *last;

    assert_int_equal(get(&rig->allocs), 0);
    for (size_t i = 1; i < SEGMENT / 16; i++)
        rig_alloc(rig, 1 + i % 16, i % 2);
    assert_int_equal(pincache_pool_alloc(rig->pool, 16, 0, &last, NULL), 0);
    rig_free(rig, last);
    assert_ptr_equal(rig_alloc(rig, 16, 0), last);
    assert_int_equal(get(&rig->recorder->pins), 1);
    rig_alloc(rig, 1, 0);
    assert_int_equal(get(&rig->recorder->pins), 2);
    rig_close(rig, 0);
}

TEST(test_every_alignment_is_honoured)
{
    struct rig *const rig = open_plain();

    for (size_t align = 1; align <= 16 * SEGMENT; align *= 2) {
        rig_alloc(rig, 24, align);
        rig_alloc(rig, SEGMENT, align);
    }
    rig_close(rig, 0);
}

TEST(test_a_hole_of_exactly_the_size_and_alignment_is_reused)
{
    struct rig *const rig = rig_open((struct rig_options){.segment_size = SEGMENT, .max_bytes = SEGMENT});
    char *pages[16];

    for (size_t i = 0; i < ARRAY_SIZE(pages); i++)
        pages[i] = rig_alloc(rig, PAGE, PAGE);
    rig_free(rig, pages[5]);
    assert_ptr_equal(rig_alloc(rig, PAGE, PAGE), pages[5]);
    rig_free(rig, pages[9]);
    assert_ptr_equal(rig_alloc(rig, PAGE - 16, 0), pages[9]);
    rig_close(rig, 0);
}

TEST(test_many_holes_that_nearly_fit_do_not_hide_one_that_does)
{
    struct rig *const rig = rig_open((struct rig_options){.segment_size = 2 * SEGMENT, .max_bytes = 2 * SEGMENT});
    char *holes[20];

    for (size_t i = 0; i < ARRAY_SIZE(holes); i++) {
        holes[i] = rig_alloc(rig, 4096, 0);
        rig_alloc(rig, 16, 0);
    }
    for (size_t i = 0; i < ARRAY_SIZE(holes); i++)
        rig_free(rig, holes[i]);
    assert_true(rig_alloc(rig, 4096 + 16, 0) > holes[ARRAY_SIZE(holes) - 1]);
    rig_close(rig, 0);
}

TEST(test_a_large_block_gets_a_segment_of_its_own)
{
    struct rig *const rig = open_plain();
    char *const large = rig_alloc(rig, 3 * SEGMENT + 1, 0);

    assert_int_equal(get(&rig->bytes), 3 * SEGMENT + PAGE);
    rig_alloc(rig, 16, 0);
    rig_free(rig, large);
    assert_ptr_equal(rig_alloc(rig, 3 * SEGMENT + 1, 0), large);
    rig_free(rig, large);
    assert_int_equal(pincache_pool_compact(rig->pool), 1);
    assert_int_equal(get(&rig->bytes), SEGMENT);
    rig_close(rig, 0);
}

TEST(test_free_neighbours_join_in_any_order)
{
    static const size_t orders[][3] = {{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}};

    for (size_t i = 0; i < ARRAY_SIZE(orders); i++) {
        struct rig *const rig = open_plain();
        char *quarters[4];

        for (size_t j = 0; j < 4; j++)
            quarters[j] = rig_alloc(rig, SEGMENT / 4, 0);
        for (size_t j = 0; j < 3; j++)
            rig_free(rig, quarters[orders[i][j]]);
        assert_ptr_equal(rig_alloc(rig, 3 * SEGMENT / 4, 0), quarters[0]);
        rig_close(rig, 0);
    }
}

TEST(test_blocks_never_join_across_touching_segments)
{
    struct rig *const rig = open_with_memory(0);
    char *const lower = rig_alloc(rig, SEGMENT, 0), *const upper = rig_alloc(rig, SEGMENT, 0);

    assert_ptr_equal(lower + SEGMENT, upper);
    rig_free(rig, upper);
    assert_ptr_equal(resized(rig, lower, SEGMENT + 16), upper + SEGMENT);
    assert_true(rig_alloc(rig, 2 * SEGMENT, 0) > upper);
    assert_int_equal(pincache_pool_compact(rig->pool), 2);
    rig_close(rig, 0);
}

TEST(test_realloc_works_in_place_without_touching_the_block)
{
    struct rig *const rig = open_plain();
    char *const block = resized(rig, NULL, 100), *const neighbour = rig_alloc(rig, 100, 0);

    assert_ptr_equal(resized(rig, block, 112), block);
    rig_free(rig, neighbour);
    assert_ptr_equal(resized(rig, block, SEGMENT), block);
    assert_ptr_equal(resized(rig, block, 32), block);
    assert_ptr_equal(resized(rig, block, 16), block);
    assert_ptr_equal(rig_alloc(rig, SEGMENT - 16, 0), block + 16);
    rig_close(rig, 0);
}

TEST(test_realloc_that_moves_keeps_contents_and_alignment)
{
    struct rig *const rig = open_with_memory(0);
    char *block = rig_alloc(rig, 100, 1024);

    memset(block, 'a', 100);
    for (size_t size = 2000; size < 4 * SEGMENT; size *= 3) {
        char *const old = block;

        rig_alloc(rig, 1040, 0);
        block = resized(rig, block, size);
        assert_int_equal((uintptr_t)block % 1024, 0);
        assert_true(is_filled(block, 100, 'a'));
        if (block != old)
            assert_int_equal(pincache_pool_free(rig->pool, old), -EINVAL);
    }
    rig_close(rig, 0);
}

TEST(test_realloc_that_fails_leaves_the_block_alone)
{
    struct rig *const rig = open_with_memory(SEGMENT);
    const struct pincache_region *region = NULL;
    char *const block = rig_alloc(rig, 100, 0);
    void *addr = block;

    memset(block, 'a', 100);
    rig_alloc(rig, 100, 0);
    assert_int_equal(pincache_pool_realloc(rig->pool, &addr, SEGMENT, &region), -ENOMEM);
    assert_int_equal(pincache_pool_realloc(rig->pool, &addr, SIZE_MAX, &region), -ENOMEM);
    assert_int_equal(pincache_pool_realloc(rig->pool, &addr, 0, &region), -EINVAL);
    assert_ptr_equal(addr, block);
    assert_null(region);
    assert_true(is_filled(block, 100, 'a'));
    rig_free(rig, block);
    rig_close(rig, 0);
}

TEST(test_overwriting_a_whole_segment_harms_nothing)
{
    struct rig *const rig = open_with_memory(SEGMENT);
    char *const first = rig_alloc(rig, 100, 0), *const second = rig_alloc(rig, 100, 0);

    rig_free(rig, first);
    memset(rig->arena, 0xff, SEGMENT);
    rig_free(rig, second);
    assert_ptr_equal(rig_alloc(rig, SEGMENT, 0), rig->arena);
    rig_close(rig, 0);
}

TEST(test_only_the_start_of_a_live_block_can_be_freed_or_resized)
{
    struct rig *const rig = open_plain(), *const other = open_plain();

    assert_int_equal(pincache_pool_free(rig->pool, rig), -EINVAL);
    char *const freed = rig_alloc(rig, 64, 0), *const live = rig_alloc(rig, 64, 0);
    void *const wrong[] = {freed, live + 1, live + 16, live + 64, rig, rig_alloc(other, 64, 0), (void *)UINTPTR_MAX};

    rig_free(rig, freed);
    for (size_t i = 0; i < ARRAY_SIZE(wrong); i++) {
        void *addr = wrong[i];

        assert_int_equal(pincache_pool_free(rig->pool, addr), -EINVAL);
        assert_int_equal(pincache_pool_realloc(rig->pool, &addr, 16, NULL), -EINVAL);
        assert_ptr_equal(addr, wrong[i]);
    }
    rig_free(rig, NULL);
    rig_free(rig, live);
    assert_int_equal(pincache_pool_compact(rig->pool), 1);
    assert_int_equal(pincache_pool_free(rig->pool, live), -EINVAL);
    rig_close(rig, 0);
    rig_close(other, 0);
}

TEST(test_bad_requests_are_refused)
{
    struct rig *const rig = open_plain();
    void *addr = NULL;

    assert_int_equal(rig_refusal(rig, 0, 0), -EINVAL);
    assert_int_equal(rig_refusal(rig, 16, 3), -EINVAL);
    assert_int_equal(rig_refusal(rig, 16, 48), -EINVAL);
    assert_int_equal(rig_refusal(rig, SIZE_MAX, 0), -ENOMEM);
    assert_int_equal(rig_refusal(rig, SIZE_MAX - PAGE, 2 * PAGE), -ENOMEM);
    assert_int_equal(rig_refusal(rig, 16, SIZE_MAX / 2 + 1), -ENOMEM);
    assert_int_equal(pincache_pool_alloc(rig->pool, 16, 0, NULL, NULL), -EINVAL);
    assert_int_equal(pincache_pool_alloc(NULL, 16, 0, &addr, NULL), -EINVAL);
    assert_int_equal(pincache_pool_realloc(rig->pool, NULL, 16, NULL), -EINVAL);
    assert_int_equal(pincache_pool_realloc(rig->pool, &addr, 0, NULL), -EINVAL);
    assert_int_equal(pincache_pool_realloc(NULL, &addr, 16, NULL), -EINVAL);
    assert_int_equal(pincache_pool_free(NULL, rig), -EINVAL);
    assert_int_equal(pincache_pool_compact(NULL), -EINVAL);
    pincache_pool_destroy(NULL);
    assert_int_equal(get(&rig->allocs), 0);
    rig_close(rig, 0);
}

static void *no_segment(void *context, size_t *size)
{
    (void)context;
    *size = 0;
    return NULL;
}

static void ignore_segment(void *context, void *addr, size_t size)
{
    (void)context, (void)addr, (void)size;
}

TEST(test_configs_are_checked_and_may_be_older_or_newer)
{
    const size_t size = sizeof(struct pincache_pool_config);
    const struct pincache_pool_config bad[] = {
        {.struct_size = 0},
        {size, .access = PINCACHE_UNCACHED},
        {size, .segment_size = SIZE_MAX},
        {size, .segment_alloc = no_segment},
        {size, .segment_free = ignore_segment},
    };
    struct {
        struct pincache_pool_config config;
        size_t later;
    } newer = {{.struct_size = sizeof(newer)}, 1};
    const struct pincache_pool_config older = {offsetof(struct pincache_pool_config, context),
                                               .access = PINCACHE_REMOTE_READ, .segment_alloc = no_segment};
    struct recorder *const recorder = open_manual();
    struct pincache_pool *pool = NULL;
    const struct pincache_region *region;
    void *addr;

    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        assert_int_equal(pincache_pool_create(recorder->cache, &bad[i], &pool), -EINVAL);
    assert_int_equal(pincache_pool_create(recorder->cache, &newer.config, &pool), -E2BIG);
    assert_int_equal(pincache_pool_create(NULL, NULL, &pool), -EINVAL);
    assert_int_equal(pincache_pool_create(recorder->cache, NULL, NULL), -EINVAL);
    assert_null(pool);

    newer.later = 0;
    assert_int_equal(pincache_pool_create(recorder->cache, &newer.config, &pool), 0);
    pincache_pool_destroy(pool);
    assert_int_equal(pincache_pool_create(recorder->cache, &older, &pool), 0);
    assert_int_equal(pincache_pool_alloc(pool, 1, 0, &addr, &region), 0);
    assert_int_equal(region->access, PINCACHE_REMOTE_READ);
    pincache_pool_destroy(pool);
    recorder_close(recorder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_blocks_fill_a_segment_that_is_pinned_once),
        ENTRY(test_every_alignment_is_honoured),
        ENTRY(test_a_hole_of_exactly_the_size_and_alignment_is_reused),
        ENTRY(test_many_holes_that_nearly_fit_do_not_hide_one_that_does),
        ENTRY(test_a_large_block_gets_a_segment_of_its_own),
        ENTRY(test_free_neighbours_join_in_any_order),
        ENTRY(test_blocks_never_join_across_touching_segments),
        ENTRY(test_realloc_works_in_place_without_touching_the_block),
        ENTRY(test_realloc_that_moves_keeps_contents_and_alignment),
        ENTRY(test_realloc_that_fails_leaves_the_block_alone),
        ENTRY(test_overwriting_a_whole_segment_harms_nothing),
        ENTRY(test_only_the_start_of_a_live_block_can_be_freed_or_resized),
        ENTRY(test_bad_requests_are_refused),
        ENTRY(test_configs_are_checked_and_may_be_older_or_newer),
    };

    return RUN_TESTS(tests);
}
