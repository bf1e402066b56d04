/* Opening a cache, its statistics, and bad arguments. */
#include "support/recorder.h"

TEST(test_defaults)
{
    struct recorder *const recorder = recorder_new();
    struct pincache_config config = recorder_config(recorder, PINCACHE_MONITOR_HOST);

    recorder->backend.close = NULL;
    assert_int_equal(pincache_open(&config, &recorder->cache), 0);
    assert_true(stats_of(recorder->cache).max_bytes == SIZE_MAX);
    assert_int_equal(stats_of(recorder->cache).max_regions, 65536);
    assert_int_equal(stats_of(recorder->cache).monitor, PINCACHE_MONITOR_HOST);
    assert_int_equal(pincache_close(recorder->cache), 0);

    recorder->backend.default_max_bytes = MIB;
    assert_int_equal(pincache_open(&config, &recorder->cache), 0);
    assert_int_equal(stats_of(recorder->cache).max_bytes, MIB);
    assert_int_equal(pincache_close(recorder->cache), 0);

    config.max_bytes = 2 * MIB;
    config.max_regions = 5;
    assert_int_equal(pincache_open(&config, &recorder->cache), 0);
    assert_int_equal(stats_of(recorder->cache).max_bytes, 2 * MIB);
    assert_int_equal(stats_of(recorder->cache).max_regions, 5);
    assert_int_equal(pincache_close(recorder->cache), 0);
    free(recorder);
}

TEST(test_a_bad_config_is_refused_without_closing_the_backend)
{
    struct recorder *const recorder = recorder_new();
    const struct pincache_config good = recorder_config(recorder, PINCACHE_MONITOR_HOST);
    struct pincache_config bad[] = {good, good, good, good, good, good, good, good};
    struct pincache_backend backends[] = {recorder->backend, recorder->backend, recorder->backend};

    bad[0].struct_size = 0;
    bad[1].backend = NULL;
    bad[2].monitor = PINCACHE_MONITOR_WIDE + 1;
    bad[3].reclaim = PINCACHE_RECLAIM_MANUAL + 1;
    bad[7].access = PINCACHE_STABLE;
    backends[0].struct_size = 0;
    backends[1].pin = NULL;
    backends[2].unpin = NULL;
    for (size_t i = 0; i < ARRAY_SIZE(backends); i++)
        bad[4 + i].backend = &backends[i];
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        assert_int_equal(pincache_open(&bad[i], &recorder->cache), -EINVAL);
    assert_int_equal(pincache_open(NULL, &recorder->cache), -EINVAL);
    assert_int_equal(pincache_open(&good, NULL), -EINVAL);
    assert_null(recorder->cache);
    assert_int_equal(get(&recorder->closes), 0);
    free(recorder);
}

TEST(test_structs_from_older_and_newer_headers)
{
    struct recorder *const recorder = recorder_new();
    struct {
        struct pincache_config config;
        size_t newer;
    } longer = {recorder_config(recorder, PINCACHE_MONITOR_HOST), 1};
    struct {
        struct pincache_stats stats;
        size_t newer;
    } out = {{.struct_size = offsetof(struct pincache_stats, pinned_bytes), .pinned_bytes = 77}, 77};
    struct pincache *cache;

    recorder->backend.struct_size = offsetof(struct pincache_backend, close);
    longer.config.struct_size = sizeof(longer);
    assert_int_equal(pincache_open(&longer.config, &cache), -E2BIG);
    longer.newer = 0;
    assert_int_equal(pincache_open(&longer.config, &cache), 0);
    assert_int_equal(pincache_close(cache), 0);

    longer.config.struct_size = offsetof(struct pincache_config, max_regions);
    longer.config.max_regions = 5;
    assert_int_equal(pincache_open(&longer.config, &cache), 0);
    assert_int_equal(pincache_get_stats(cache, &out.stats), 0);
    assert_int_equal(out.stats.max_regions, 65536);
    assert_int_equal(out.stats.pinned_bytes, 77);
    out.stats.struct_size = sizeof(out);
    assert_int_equal(pincache_get_stats(cache, &out.stats), 0);
    assert_int_equal(out.stats.struct_size, sizeof(out));
    assert_int_equal(out.stats.pinned_bytes + out.newer, 0);
    out.stats.struct_size = 0;
    assert_int_equal(pincache_get_stats(cache, &out.stats), -EINVAL);
    assert_int_equal(pincache_close(cache), 0);
    assert_int_equal(get(&recorder->closes), 0);
    free(recorder);
}

TEST(test_bad_requests_are_refused_even_beside_a_cached_region)
{
    struct recorder *const recorder = open_manual();
    struct pincache *const cache = recorder->cache;
    const struct {
        struct pincache *cache;
        const char *addr;
        size_t length;
        unsigned flags;
    } bad[] = {
        {NULL, fake_page(0), 1, 0},
        {cache, NULL, 1, 0},
        {cache, fake_page(0), 0, 0},
        {cache, fake_page(0), SIZE_MAX, 0},
        {cache, fake_page(0) + 8, SIZE_MAX - 4, 0},
        {cache, (char *)UINTPTR_MAX, 1, 0},
        {cache, fake_page(0), 1, 16},
        {cache, fake_page(0), 1, 1U << 19},
        {cache, fake_page(0), 1, 1U << 31},
    };
    struct pincache_lease *lease = NULL;

    use_and_hit(recorder, fake_page(0), PAGE);
    use_and_hit(recorder, (char *)1, 1);
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
        assert_int_equal(pincache_acquire(bad[i].cache, bad[i].addr, bad[i].length, bad[i].flags, &lease), -EINVAL);
        assert_int_equal(pincache_lookup(bad[i].cache, bad[i].addr, bad[i].length, bad[i].flags, &lease), -EINVAL);
        assert_int_equal(
            pincache_acquire_tagged(bad[i].cache, bad[i].addr, bad[i].length, bad[i].flags, 1, NULL, &lease), -EINVAL);
        assert_int_equal(pincache_lookup_tagged(bad[i].cache, bad[i].addr, bad[i].length, bad[i].flags, 1, &lease),
                         -EINVAL);
    }
    assert_int_equal(pincache_acquire(cache, fake_page(0), 1, 0, NULL), -EINVAL);
    assert_int_equal(pincache_lookup(cache, fake_page(0), 1, 0, NULL), -EINVAL);
    assert_null(lease);
    assert_int_equal(get(&recorder->pins), 2);
    recorder_close(recorder);
}

TEST(test_null_is_an_error_or_nothing)
{
    struct recorder *const recorder = open_manual();

    assert_int_equal(pincache_close(NULL), -EINVAL);
    assert_int_equal(pincache_force_close(NULL), -EINVAL);
    assert_int_equal(pincache_progress(NULL, 1), -EINVAL);
    assert_int_equal(pincache_fd(NULL), -EINVAL);
    assert_int_equal(pincache_evict(NULL, 1), -EINVAL);
    assert_int_equal(pincache_flush(NULL), -EINVAL);
    assert_int_equal(pincache_get_stats(recorder->cache, NULL), -EINVAL);
    assert_int_equal(pincache_dump(recorder->cache, NULL), -EINVAL);
    assert_int_equal(pincache_dump(NULL, stdout), -EINVAL);
    assert_null(pincache_lease_region(NULL));
    assert_null(pincache_retain(NULL));
    pincache_release(NULL);
    pincache_invalidate(NULL, fake_page(0), 1);
    recorder_close(recorder);
}

TEST(test_statistics_count_each_event)
{
    struct recorder *const recorder = open_manual();

    use_and_hit(recorder, fake_page(0), 2 * PAGE);
    use_and_hit(recorder, fake_page(3), 2 * PAGE);
    assert_true(is_cached(recorder, fake_page(4), 1, 0));
    assert_false(is_cached(recorder, fake_page(9), 1, 0));
    struct pincache_lease *const once = lease_on(recorder, fake_page(6) - 1, 2, PINCACHE_UNCACHED);
    assert_int_equal(stats_of(recorder->cache).pinned_bytes, 6 * PAGE);
    assert_int_equal(stats_of(recorder->cache).regions, 3);
    pincache_release(once);
    pincache_invalidate(recorder->cache, fake_page(0), 1);
    pincache_invalidate(recorder->cache, fake_page(0), 1);
    assert_int_equal(pincache_flush(recorder->cache), 0);

    const struct pincache_stats stats = stats_of(recorder->cache);
    assert_int_equal(stats.hits, 3);
    assert_int_equal(stats.misses, 2);
    assert_int_equal(stats.uncached, 1);
    assert_int_equal(stats.invalidations, 1);
    assert_int_equal(stats.evictions, 1);
    assert_int_equal(stats.pins, 3);
    assert_int_equal(stats.unpins, 3);
    assert_int_equal(stats.pinned_bytes + stats.regions + stats.pin_failures + stats.unpin_failures, 0);
    recorder_close(recorder);
}

TEST(test_dump_shows_a_copy_of_the_name_and_the_regions)
{
    struct recorder *const recorder = recorder_new();
    const struct pincache_config config = recorder_config(recorder, PINCACHE_MONITOR_HOST);
    char name[] = "original", text[1024] = "";
    FILE *const out = fmemopen(text, sizeof(text), "w"), *const full = fopen("/dev/full", "w");

    recorder->backend.name = name;
    assert_int_equal(pincache_open(&config, &recorder->cache), 0);
    memset(name, 'x', sizeof(name) - 1);
    memset(&recorder->backend, 0, sizeof(recorder->backend));
    use(recorder, (char *)0x10000, 0x10000, PINCACHE_REMOTE_READ | PINCACHE_STABLE);
    assert_int_equal(pincache_dump(recorder->cache, out), 0);
    assert_non_null(strstr(text, " regions=1 pinned_bytes=65536 hooks=0 monitor=host backend=original "));
    assert_non_null(strstr(text, " name=original\n"));
    assert_non_null(strstr(text, "[0x10000, 0x1ffff] live stable access 0x4"));
    assert_int_equal(pincache_dump(recorder->cache, full), -EIO);
    fclose(out);
    fclose(full);
    recorder_close(recorder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_defaults),
        ENTRY(test_a_bad_config_is_refused_without_closing_the_backend),
        ENTRY(test_structs_from_older_and_newer_headers),
        ENTRY(test_bad_requests_are_refused_even_beside_a_cached_region),
        ENTRY(test_null_is_an_error_or_nothing),
        ENTRY(test_statistics_count_each_event),
        ENTRY(test_dump_shows_a_copy_of_the_name_and_the_regions),
    };

    return RUN_TESTS(tests);
}
