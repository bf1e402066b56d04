/* Opening a cache where the kernel monitor cannot work. The tests need this order, and a monitor that has never run. */
#include "support/deny.h"
#include "support/recorder.h"

struct attempt {
    void (*deny)(void);
    int error;
};

static void *try_each_monitor(void *argument)
{
    const struct attempt *const attempt = argument;
    struct recorder *const refused = recorder_new();
    const struct pincache_config config = recorder_config(refused, PINCACHE_MONITOR_KERNEL);
    const size_t descriptors = open_descriptors();
    char *const memory = map_pages(1);

    attempt->deny();
    CHECK(pincache_open(&config, &refused->cache) == attempt->error && !refused->cache);
    free(refused);
    for (int round = 0; round < 2; round++) {
        struct recorder *const recorder = recorder_open(PINCACHE_MONITOR_AUTO, PINCACHE_RECLAIM_THREAD);

        CHECK(stats_of(recorder->cache).monitor == PINCACHE_MONITOR_OFF);
        CHECK(use(recorder, memory, PAGE, 0) == 1);
        CHECK(use(recorder, memory, PAGE, 0) == 2);
        CHECK(stats_of(recorder->cache).uncached == 2);
        recorder_close(recorder);
    }
    unmap_pages(memory, 1);
    CHECK(open_descriptors() == descriptors);
    return NULL;
}

/* Make the attempt on a new thread, so that its seccomp filter ends with it. Returns what was written to stderr. */
static const char *try_under(struct attempt attempt)
{
    capture_begin();
    join(spawn(try_each_monitor, &attempt));
    return capture_end();
}

TEST(test_auto_warns_once_and_kernel_fails_in_a_container)
{
    const char *const warning = try_under((struct attempt){deny_userfaultfd, -EPERM});

    assert_non_null(strstr(warning, "pincache: cannot watch memory with userfaultfd"));
    assert_non_null(strstr(warning, strerror(EPERM)));
    assert_ptr_equal(strchr(warning, '\n'), warning + strlen(warning) - 1);
}

TEST(test_a_kernel_whose_probe_sees_nothing_is_not_trusted)
{
    require_monitor();
    assert_string_equal(try_under((struct attempt){deny_probe, -EOPNOTSUPP}), "");
}

TEST(test_a_failed_start_does_not_prevent_a_later_one)
{
    struct recorder *const recorder = open_watching();
    char *const memory = map_pages(1);

    use_and_hit(recorder, memory, PAGE);
    unmap_pages(memory, 1);
    WAIT_UNTIL(get(&recorder->unpins) == 1);
    recorder_close(recorder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_auto_warns_once_and_kernel_fails_in_a_container),
        ENTRY(test_a_kernel_whose_probe_sees_nothing_is_not_trusted),
        ENTRY(test_a_failed_start_does_not_prevent_a_later_one),
    };

    return RUN_TESTS(tests);
}
