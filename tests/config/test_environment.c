/* The PINCACHE_* variables, as people type them. */
#include <limits.h>

#include "support/recorder.h"

#define KIB ((size_t)1 << 10)

struct outcome {
    int error;
    struct pincache_stats stats;
    const char *said; /* on stderr */
};

/* Open a cache as @config says, with one variable set, miss and hit once, and close it. */
static struct outcome run_with(const char *name, const char *value, struct pincache_config config)
{
    struct recorder *const recorder = recorder_new();
    struct outcome outcome = {0};

    config.struct_size = sizeof(config);
    config.backend = &recorder->backend;
    recorder->backend.default_max_bytes = 5 * MIB;
    setenv(name, value, 1);
    capture_begin();
    outcome.error = pincache_open(&config, &recorder->cache);
    if (outcome.error) {
        CHECK(!recorder->cache && !get(&recorder->closes));
        free(recorder);
    } else {
        outcome.stats = stats_of(recorder->cache);
        for (int i = 0; i < 2 && outcome.stats.max_bytes >= PAGE; i++)
            use(recorder, fake_page(0), 1, PINCACHE_STABLE);
        recorder_close(recorder);
    }
    outcome.said = capture_end();
    unsetenv(name);
    return outcome;
}

static struct outcome run(const char *name, const char *value)
{
    return run_with(name, value, (struct pincache_config){.monitor = PINCACHE_MONITOR_HOST});
}

static void is_refused(const char *name, const char *value)
{
    const struct outcome outcome = run(name, value);

    if (outcome.error != -EINVAL || !strstr(outcome.said, name) || !strstr(outcome.said, value))
        fail_msg("%s=\"%s\" gave %d and \"%s\"", name, value, outcome.error, outcome.said);
}

TEST(test_sizes_are_read_as_people_type_them)
{
    const struct {
        const char *text;
        size_t size;
    } cases[] = {
        {"64M", 64 * MIB},
        {"64m", 64 * MIB},
        {"64MiB", 64 * MIB},
        {"64 MB", 64 * MIB},
        {" 64\tmib \r\n", 64 * MIB},
        {"1.5G", 1536 * MIB},
        {".25g", 256 * MIB},
        {"0.1K", 102},
        {"1.99999999999999999999999K", 2047},
        {"67108864", 64 * MIB},
        {"010", 10},
        {"4096 B", 4096},
        {"4096 Bytes", 4096},
        {"2T", 2 * MIB * MIB},
        {"16383P", 16383 * KIB * MIB * MIB},
        {"18446744073709551615", SIZE_MAX},
        {" UnLimited ", SIZE_MAX},
        {"", 5 * MIB},
        {" \t", 5 * MIB},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        const struct outcome outcome = run("PINCACHE_MAX_BYTES", cases[i].text);

        if (outcome.error || outcome.stats.max_bytes != cases[i].size || *outcome.said)
            fail_msg("\"%s\" gave %d, %zu and \"%s\"", cases[i].text, outcome.error, outcome.stats.max_bytes,
                     outcome.said);
    }
    assert_int_equal(run("PINCACHE_MAX_DEVICE_BYTES", "1.5 GiB").stats.max_device_bytes, 1536 * MIB);
    assert_int_equal(run("PINCACHE_MAX_REGIONS", " 100 ").stats.max_regions, 100);
    assert_int_equal(run("PINCACHE_MAX_REGIONS", "1.5k").stats.max_regions, 1536);
    assert_int_equal(run("PINCACHE_MAX_REGIONS", "UNLIMITED").stats.max_regions, SIZE_MAX);
    assert_int_equal(run("PINCACHE_MAX_REGIONS", "").stats.max_regions, 65536);
}

TEST(test_times_are_read_as_people_type_them)
{
    const struct {
        const char *text;
        uint64_t milliseconds;
    } cases[] = {
        {"500ms", 500}, {"2s", 2000}, {"5 min", 300000},    {"5m", 300000},      {" 1.5 Seconds\r\n", 1500},
        {".25s", 250},  {"1 MS", 1},  {"2 hours", 7200000}, {"49d", 4233600000}, {"Unlimited", UINT_MAX},
        {"", UINT_MAX},
    };
    const char *const bad[] = {"0s",  "-1s",          "s",   "0.0001s",  "1.000ms", "1,5s",
                               "50d", "4294967295ms", "2us", "1min 30s", "1K"};

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        assert_int_equal(run("PINCACHE_MAX_IDLE", cases[i].text).stats.max_idle_ms, cases[i].milliseconds);
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        is_refused("PINCACHE_MAX_IDLE", bad[i]);
    is_refused("PINCACHE_MAX_IDLE", "30");
    assert_non_null(strstr(run("PINCACHE_MAX_IDLE", "30").said, "with its unit"));
}

TEST(test_a_bad_value_fails_open_and_is_named)
{
    const char *const amounts[] = {"0",          "0M",     "0.0001K", "-1",     "+1",
                                   "M",          ".",      ".M",      "1.M",    "1.5",
                                   "1.000",      "1,5G",   "1,000",   "1 000",  "1.2.3M",
                                   "64X",        "64MM",   "64M B",   "64iB",   "64Mi",
                                   "0x10",       "1e6",    "nan",     "16384P", "18446744073709551616",
                                   "unlimited2", "64M 32M"};

    for (size_t i = 0; i < ARRAY_SIZE(amounts); i++) {
        is_refused("PINCACHE_MAX_BYTES", amounts[i]);
        is_refused("PINCACHE_MAX_REGIONS", amounts[i]);
        is_refused("PINCACHE_MAX_DEVICE_BYTES", amounts[i]);
    }
    is_refused("PINCACHE_MAX_REGIONS", "64MB");
    is_refused("PINCACHE_MONITOR", "host");
    is_refused("PINCACHE_MONITOR", "of");
    is_refused("PINCACHE_LOG", "verbose");
    is_refused("PINCACHE_STATS", "2");
    is_refused("PINCACHE_CHECK", "advice");
}

TEST(test_limits_that_the_program_set_win)
{
    const struct pincache_config config = {.monitor = PINCACHE_MONITOR_HOST, .max_bytes = MIB, .max_regions = 7};

    assert_int_equal(run_with("PINCACHE_MAX_BYTES", "2M", config).stats.max_bytes, MIB);
    assert_int_equal(run_with("PINCACHE_MAX_REGIONS", "9", config).stats.max_regions, 7);
    assert_int_equal(run_with("PINCACHE_MAX_BYTES", "lots", config).error, -EINVAL);
}

static enum pincache_monitor monitor_with(const char *value, enum pincache_monitor asked)
{
    return run_with("PINCACHE_MONITOR", value, (struct pincache_config){.monitor = asked}).stats.monitor;
}

TEST(test_the_monitor_replaces_auto_and_off_wins_over_any)
{
    for (enum pincache_monitor asked = PINCACHE_MONITOR_AUTO; asked <= PINCACHE_MONITOR_OFF; asked++)
        assert_int_equal(monitor_with(" Off ", asked), PINCACHE_MONITOR_OFF);
    assert_int_equal(monitor_with("kernel", PINCACHE_MONITOR_HOST), PINCACHE_MONITOR_HOST);
    assert_int_equal(monitor_with("KERNEL", PINCACHE_MONITOR_OFF), PINCACHE_MONITOR_OFF);
    assert_int_equal(monitor_with("auto", PINCACHE_MONITOR_HOST), PINCACHE_MONITOR_HOST);
    assert_int_equal(monitor_with("Hooks", PINCACHE_MONITOR_HOST), PINCACHE_MONITOR_HOST);
    assert_int_equal(monitor_with("wide", PINCACHE_MONITOR_HOST), PINCACHE_MONITOR_HOST);
    require_monitor();
    assert_int_equal(monitor_with("kernel", PINCACHE_MONITOR_AUTO), PINCACHE_MONITOR_KERNEL);
    assert_int_equal(monitor_with("auto", PINCACHE_MONITOR_AUTO), PINCACHE_MONITOR_KERNEL);
}

TEST(test_stats_are_one_line_at_close)
{
    const char *const released = "pincache: hits=1 misses=1 uncached=0 merges=0 evictions=0 invalidations=0 pins=1 "
                                 "unpins=1 pin_failures=0 unpin_failures=0 regions=0 pinned_bytes=0 hooks=0 "
                                 "monitor=host backend=recorder";
    const char *const line = run("PINCACHE_STATS", "1").said;

    assert_memory_equal(line, released, strlen(released));
    assert_ptr_equal(strchr(line, '\n'), line + strlen(line) - 1);
    assert_non_null(strstr(run("PINCACHE_STATS", " Yes").said, "hits=1"));
    assert_string_equal(run("PINCACHE_STATS", "0").said, "");
}

TEST(test_the_log_level_decides_what_is_said)
{
    const char *const debug = run("PINCACHE_LOG", "DEBUG").said;

    assert_true(strstr(debug, "recorder: opened with monitor=host") && strstr(debug, "recorder: pin 0x") &&
                strstr(debug, "recorder: unpin 0x"));
    assert_string_equal(run("PINCACHE_LOG", "warn").said, "");
    setenv("PINCACHE_LOG", "off", 1);
    assert_string_equal(run("PINCACHE_MAX_BYTE", "1M").said, "");
    is_refused("PINCACHE_MAX_BYTES", "lots");
    unsetenv("PINCACHE_LOG");
}

TEST(test_an_unknown_name_gets_a_warning)
{
    const char *const names[] = {"PINCACHE_MAX_BYTE", "PINCACHE_MAX_BYTES_", "PINCACHE_log", "PINCACHE_RU"};

    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        const struct outcome outcome = run(names[i], "1M");

        assert_int_equal(outcome.stats.max_bytes, 5 * MIB);
        assert_true(strstr(outcome.said, names[i]) && strstr(outcome.said, " is not a setting"));
        assert_string_equal(run(names[i], "").said, "");
    }
    assert_string_equal(run("NOT_PINCACHE_LOG", "1").said, "");
    assert_string_equal(run("PINCACHE_RUN", "ucx,verbs").said, "");
}

/* Check how a message ends when the variable @name is @value. */
static void ends_with(const char *name, const char *value, const char *rank)
{
    char expected[64];

    snprintf(expected, sizeof(expected), " [pid %d%s]\n", getpid(), rank);
    setenv(name, value, 1);
    const char *const said = run("PINCACHE_TYPO", "1").said;
    assert_memory_equal(said, "pincache: PINCACHE_TYPO", strlen("pincache: PINCACHE_TYPO"));
    assert_string_equal(said + strlen(said) - strlen(expected), expected);
}

TEST(test_a_message_names_the_process_and_the_innermost_launchers_rank)
{
    const char *const launchers[] = {"SLURM_PROCID", "PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK"};

    for (size_t i = 0; i < ARRAY_SIZE(launchers); i++)
        unsetenv(launchers[i]);
    ends_with("SLURM_PROCID", "", "");
    ends_with("SLURM_PROCID", "7up", "");
    ends_with("SLURM_PROCID", "0", ", rank 0");
    ends_with("PMI_RANK", "1", ", rank 1");
    ends_with("PMIX_RANK", "20", ", rank 20");
    ends_with("OMPI_COMM_WORLD_RANK", "300", ", rank 300");
    for (size_t i = 0; i < ARRAY_SIZE(launchers); i++)
        unsetenv(launchers[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_sizes_are_read_as_people_type_them),
        ENTRY(test_a_bad_value_fails_open_and_is_named),
        ENTRY(test_limits_that_the_program_set_win),
        ENTRY(test_the_monitor_replaces_auto_and_off_wins_over_any),
        ENTRY(test_stats_are_one_line_at_close),
        ENTRY(test_the_log_level_decides_what_is_said),
        ENTRY(test_an_unknown_name_gets_a_warning),
        ENTRY(test_times_are_read_as_people_type_them),
        ENTRY(test_a_message_names_the_process_and_the_innermost_launchers_rank),
    };

    return RUN_TESTS(tests);
}
