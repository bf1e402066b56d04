/* Merging against invalidation. Page 0 is the one that goes away; misses on the pages above it widen over it. */
#include "script.h"
#include "support/recorder.h"

static struct recorder *recorder;
static size_t next_page;

static void begin_with_page_0(void)
{
    recorder = open_manual();
    use(recorder, fake_page(0), PAGE, 0);
    next_page = 1;
}

static void merge_next_page(void)
{
    const uint64_t merges = stats_of(recorder->cache).merges;

    use(recorder, fake_page(next_page++), PAGE, 0);
    CHECK(stats_of(recorder->cache).merges == merges + 1);
}

static void invalidate_page_0(void)
{
    pincache_invalidate(recorder->cache, fake_page(0), PAGE);
}

static void end_with_page_0_gone(void)
{
    script_done();
    const bool stale_hit = is_cached(recorder, fake_page(0), PAGE, 0);
    CHECK(!stale_hit);
    recorder_close(recorder);
}

TEST(test_invalidation_follows_its_pages_into_a_merge)
{
    begin_with_page_0();
    script_at("before-kill", merge_next_page);
    invalidate_page_0();
    end_with_page_0_gone();
}

TEST(test_invalidation_follows_its_pages_through_two_merges)
{
    begin_with_page_0();
    script_at("before-kill", merge_next_page);
    script_at("before-kill", merge_next_page);
    invalidate_page_0();
    end_with_page_0_gone();
}

static void invalidate_during_a_merge_at(const char *point)
{
    begin_with_page_0();
    script_at(point, invalidate_page_0);
    use(recorder, fake_page(1), PAGE, 0);
    end_with_page_0_gone();
}

TEST(test_a_merge_sees_that_its_source_died_before_it_was_published)
{
    invalidate_during_a_merge_at("commit");
}

TEST(test_a_merge_that_is_invalidated_after_it_was_published_never_goes_live)
{
    invalidate_during_a_merge_at("before-absorb");
    invalidate_during_a_merge_at("before-live");
}

static void merge_far_away(void)
{
    next_page += 100;
    use(recorder, fake_page(next_page++), PAGE, 0);
    merge_next_page();
}

TEST(test_merges_elsewhere_cannot_keep_an_invalidation_walking)
{
    begin_with_page_0();
    /* This lease keeps the merge's source, with its absorbed mark, in the tree. The flush removes all else. */
    struct pincache_lease *const lease = lease_on(recorder, fake_page(0), PAGE, 0);
    merge_next_page();
    assert_int_equal(pincache_flush(recorder->cache), 0);

    for (unsigned walks = 0; walks < 4; walks++)
        script_at("before-kill", merge_far_away);
    invalidate_page_0();
    const bool stopped_walking = script_cancel();
    CHECK(stopped_walking);
    pincache_release(lease);
    recorder_close(recorder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_invalidation_follows_its_pages_into_a_merge),
        ENTRY(test_invalidation_follows_its_pages_through_two_merges),
        ENTRY(test_a_merge_sees_that_its_source_died_before_it_was_published),
        ENTRY(test_a_merge_that_is_invalidated_after_it_was_published_never_goes_live),
        ENTRY(test_merges_elsewhere_cannot_keep_an_invalidation_walking),
    };

    return RUN_TESTS(tests);
}
