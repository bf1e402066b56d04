/* Names, the counts of time, bytes and reasons, the dump's leases, and the reasons in debug lines. */
#include "support/recorder.h"

static char dump_text[4096];

static const char *dump_of(struct recorder *recorder)
{
    FILE *const out = fmemopen(dump_text, sizeof(dump_text), "w");

    CHECK(pincache_dump(recorder->cache, out) == 0);
    fclose(out);
    return dump_text;
}

static void has_name(const char *name, const char *backend, const char *device, const char *expected)
{
    struct recorder *const recorder = recorder_new();
    struct pincache_config config = recorder_config(recorder, PINCACHE_MONITOR_HOST);

    recorder->backend.name = backend;
    recorder->backend.device = device;
    config.name = name;
    assert_int_equal(pincache_open(&config, &recorder->cache), 0);
    assert_non_null(strstr(dump_of(recorder), expected));
    recorder_close(recorder);
}

TEST(test_a_cache_is_named_by_its_config_or_else_by_its_backend_and_device)
{
    has_name("eager buffers", "verbs", "mlx5_0", " name=eager buffers\n");
    has_name("", "verbs", "mlx5_0", " name=verbs:mlx5_0\n");
    has_name(NULL, "verbs", NULL, " name=verbs\n");
    has_name(NULL, NULL, NULL, " name=unnamed\n");
}

static int take_two_milliseconds(struct recorder *recorder, struct registration *registration)
{
    (void)recorder, (void)registration;
    usleep(2000);
    return 0;
}

TEST(test_statistics_have_the_time_and_bytes_of_pins_refusals_and_reasons)
{
    struct recorder *const recorder = recorder_new();
    struct pincache_config config = recorder_config(recorder, PINCACHE_MONITOR_OFF);

    recorder->on_pin = take_two_milliseconds;
    config.max_bytes = 8 * PAGE;
    assert_int_equal(pincache_open(&config, &recorder->cache), 0);
    const double start = seconds_now();
    struct pincache_lease *const lease = lease_on(recorder, fake_page(0), 4 * PAGE, PINCACHE_STABLE);
    use(recorder, fake_page(10), 3 * PAGE, 0);
    use(recorder, fake_page(10), 1, 0);
    use(recorder, fake_page(10), 1, PINCACHE_UNCACHED);
    assert_int_equal(try_use(recorder, fake_page(10), 5 * PAGE, 0), -EAGAIN);
    pincache_release(lease);

    const double elapsed = seconds_now() - start;
    const struct pincache_stats stats = stats_of(recorder->cache);
    assert_in_range(stats.pin_nanoseconds, 7900000, (uint64_t)(elapsed * 1.01e9));
    assert_int_equal(stats.total_pinned_bytes, 9 * PAGE);
    assert_int_equal(stats.peak_pinned_bytes, 7 * PAGE);
    assert_int_equal(stats.refusals, 1);
    assert_int_equal(stats.uncached, 3);
    assert_int_equal(stats.uncached_by[PINCACHE_UNCACHED_OFF], 2);
    assert_int_equal(stats.uncached_by[PINCACHE_UNCACHED_ASKED], 1);
    recorder_close(recorder);
}

TEST(test_the_dump_shows_which_regions_are_leased)
{
    struct recorder *const recorder = open_manual();
    struct pincache_lease *const held = lease_on(recorder, (char *)0x100000, 0x10000, 0);
    struct pincache_lease *const first = lease_on(recorder, (char *)0x200000, 0x10000, 0);
    struct pincache_lease *const counted = pincache_retain(first);

    pincache_release(first);
    pincache_invalidate(recorder->cache, (char *)0x200000, 1);
    use(recorder, (char *)0x300000, 0x10000, 0);
    assert_non_null(strstr(dump_of(recorder), "0x10ffff] live plain access 0x0 tag 0 leased\n"));
    assert_non_null(strstr(dump_of(recorder), "0x20ffff] dead plain access 0x0 tag 0 leased\n"));
    assert_non_null(strstr(dump_of(recorder), "0x30ffff] live plain access 0x0 tag 0\n"));
    pincache_release(held);
    pincache_release(counted);
    recorder_close(recorder);
}

TEST(test_a_debug_line_says_why_a_region_was_pinned_or_unpinned)
{
    const char *const reasons[] = {"(a miss)",        "(a miss, merged",  "(another region covers it)",
                                   "(invalidated by", "(evicted)",        "(revoked)",
                                   "(for one use)",   "(its one use has", "(the cache is closing)"};

    setenv("PINCACHE_LOG", "debug", 1);
    capture_begin();
    struct recorder *const recorder = open_manual();
    unsetenv("PINCACHE_LOG");
    use(recorder, fake_page(0), PAGE, 0);
    use(recorder, fake_page(1), PAGE, 0);
    use(recorder, fake_page(9), PAGE, 0);
    pincache_invalidate(recorder->cache, fake_page(9), PAGE);
    pincache_flush(recorder->cache);
    pincache_revoke(lease_on(recorder, fake_page(0), PAGE, 0));
    use(recorder, fake_page(0), PAGE, PINCACHE_UNCACHED);
    use(recorder, fake_page(0), PAGE, 0);
    recorder_close(recorder);

    const char *const said = capture_end();
    for (size_t i = 0; i < ARRAY_SIZE(reasons); i++)
        assert_non_null(strstr(said, reasons[i]));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_a_cache_is_named_by_its_config_or_else_by_its_backend_and_device),
        ENTRY(test_statistics_have_the_time_and_bytes_of_pins_refusals_and_reasons),
        ENTRY(test_the_dump_shows_which_regions_are_leased),
        ENTRY(test_a_debug_line_says_why_a_region_was_pinned_or_unpinned),
    };

    return RUN_TESTS(tests);
}
