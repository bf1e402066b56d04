/* A lookup of a reused address, with the report of its unmap held up at each place on its way. */
#include <sys/syscall.h>

#include "script.h"
#include "support/recorder.h"

static struct recorder *recorder;
static char *memory;
static struct stop monitor;
static pthread_t unmapper;

static void *unmap(void *unused)
{
    (void)unused;
    /* The raw call, as a sanitizer's wrapper may hold a lock that the mmap below needs. */
    CHECK(syscall(SYS_munmap, memory, PAGE) == 0);
    return NULL;
}

/* Cache a page, and give its address new memory while the monitor's thread waits at @point. */
static void reuse_with_the_monitor_at(const char *point)
{
    recorder = open_watching();
    memory = map_pages(1);
    use_and_hit(recorder, memory, PAGE);
    set(&monitor.arrived, 0);
    set(&monitor.open, 0);
    script_hold(point, &monitor);
    unmapper = spawn(unmap, NULL);
    WAIT_UNTIL(get(&monitor.arrived));
    CHECK(syscall(SYS_mmap, memory, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1,
                  0) == (long)memory);
}

static void let_the_monitor_finish(void)
{
    set(&monitor.open, 1);
    WAIT_UNTIL(stats_of(recorder->cache).invalidations == 1);
    give_it_time();
}

static void clean_up(void)
{
    unmap_pages(memory, 1);
    recorder_close(recorder);
}

TEST(test_no_hit_while_the_kernel_has_the_report)
{
    reuse_with_the_monitor_at("polled");
    const bool stale_hit = is_cached(recorder, memory, PAGE, 0);
    CHECK(!stale_hit);
    let_the_monitor_finish();
    join(unmapper);
    clean_up();
}

TEST(test_no_hit_while_our_thread_has_the_report)
{
    reuse_with_the_monitor_at("before-report");
    join(unmapper);
    const bool stale_hit = is_cached(recorder, memory, PAGE, 0);
    CHECK(!stale_hit);
    let_the_monitor_finish();
    clean_up();
}

TEST(test_no_hit_when_the_report_ends_just_before_the_probe)
{
    reuse_with_the_monitor_at("before-report");
    join(unmapper);
    script_at("before-probe", let_the_monitor_finish);
    const bool stale_hit = is_cached(recorder, memory, PAGE, 0);
    CHECK(!stale_hit);
    script_done();
    clean_up();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_no_hit_while_the_kernel_has_the_report),
        ENTRY(test_no_hit_while_our_thread_has_the_report),
        ENTRY(test_no_hit_when_the_report_ends_just_before_the_probe),
    };

    return RUN_TESTS(tests);
}
