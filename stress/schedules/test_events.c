/* Hits and misses on a reused address, with the event of its unmap held up at each place on its way. */
#include <sys/shm.h>

#include "monitor/inspect.h"
#include "script.h"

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

TEST(test_no_hit_while_the_kernel_has_the_event)
{
    reuse_with_the_monitor_at("polled");
    const bool stale_hit = is_cached(recorder, memory, PAGE, 0);
    CHECK(!stale_hit);
    let_the_monitor_finish();
    join(unmapper);
    clean_up();
}

TEST(test_no_hit_while_our_thread_has_the_event)
{
    reuse_with_the_monitor_at("before-deliver");
    join(unmapper);
    const bool stale_hit = is_cached(recorder, memory, PAGE, 0);
    CHECK(!stale_hit);
    let_the_monitor_finish();
    clean_up();
}

TEST(test_no_hit_when_the_event_ends_just_before_the_probe)
{
    reuse_with_the_monitor_at("before-deliver");
    join(unmapper);
    script_at("before-probe", let_the_monitor_finish);
    const bool stale_hit = is_cached(recorder, memory, PAGE, 0);
    CHECK(!stale_hit);
    script_done();
    clean_up();
}

static void miss_with_the_monitor_at(const char *point)
{
    reuse_with_the_monitor_at(point);
    if (strcmp(point, "polled") != 0)
        join(unmapper);
    /* Eviction removes the region, but the monitor still has the page in its known extents. */
    const bool was_cached = pincache_evict(recorder->cache, SIZE_MAX) > 0;
    use(recorder, memory, PAGE, 0);
    const bool unwatched = !is_watched(memory, PAGE);
    CHECK(was_cached && !unwatched);
    let_the_monitor_finish();
    if (strcmp(point, "polled") == 0)
        join(unmapper);
    clean_up();
}

TEST(test_no_extent_is_believed_while_its_event_is_pending)
{
    miss_with_the_monitor_at("polled");
    miss_with_the_monitor_at("before-deliver");
}

/* In what follows, a miss on the first page of a mapping races with changes to its last. */
enum { PAGES = 64 };

static char *last_page(void)
{
    char *const end = memory + (PAGES - 1) * PAGE;

    /* As aligned as any machine's shmat() needs. */
    return end - (uintptr_t)end % (16 * PAGE);
}

static void miss_while(const char *point, void (*meanwhile)(void))
{
    recorder = open_watching();
    memory = map_pages(PAGES);
    script_at(point, meanwhile);
    use(recorder, memory, PAGE, 0);
    script_done();
}

static void check_the_last_page_is_watched_anew(void)
{
    const uint64_t first = use(recorder, last_page(), PAGE, 0);

    CHECK(madvise(last_page(), PAGE, MADV_DONTNEED) == 0);
    const bool stale_hit = use(recorder, last_page(), PAGE, 0) == first;
    CHECK(!stale_hit);
    unmap_pages(memory, PAGES);
    recorder_close(recorder);
}

static void unmap_the_last_page(void)
{
    CHECK(munmap(last_page(), PAGE) == 0);
    /* This waits until the event has been delivered. */
    stats_of(recorder->cache);
}

TEST(test_a_hole_that_registration_crosses_is_not_known)
{
    miss_while("before-register", unmap_the_last_page);
    map_again(last_page(), PAGE);
    check_the_last_page_is_watched_anew();
}

TEST(test_an_unmap_after_the_look_up_is_not_lost)
{
    miss_while("before-learn", unmap_the_last_page);
    map_again(last_page(), PAGE);
    check_the_last_page_is_watched_anew();
}

static void unmap_the_last_page_and_fill_the_log(void)
{
    unmap_the_last_page();
    for (size_t i = 0; i < 1000; i++)
        pincache_invalidate(recorder->cache, fake_page(i), PAGE);
}

TEST(test_an_unmap_that_has_left_the_log_is_not_lost)
{
    miss_while("before-learn", unmap_the_last_page_and_fill_the_log);
    map_again(last_page(), PAGE);
    check_the_last_page_is_watched_anew();
}

static void attach_over_the_last_page(void)
{
    const int id = shmget(IPC_PRIVATE, PAGE, 0600);

    pincache_invalidate(recorder->cache, last_page(), PAGE);
    CHECK(shmat(id, last_page(), SHM_REMAP) == last_page() && shmctl(id, IPC_RMID, NULL) == 0);
}

TEST(test_an_invalidation_neither_waits_for_the_extents_lock_nor_is_lost)
{
    recorder = open_watching();
    memory = map_pages(PAGES);
    use(recorder, memory, PAGE, 0);
    script_at("in-extents", attach_over_the_last_page);
    use(recorder, memory + 2 * PAGE, PAGE, 0);
    script_done();
    CHECK(goes_uncached(recorder, last_page(), PAGE, PINCACHE_UNCACHED_SHARED));
    unmap_pages(memory, PAGES);
    recorder_close(recorder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_no_hit_while_the_kernel_has_the_event),
        ENTRY(test_no_hit_while_our_thread_has_the_event),
        ENTRY(test_no_hit_when_the_event_ends_just_before_the_probe),
        ENTRY(test_no_extent_is_believed_while_its_event_is_pending),
        ENTRY(test_a_hole_that_registration_crosses_is_not_known),
        ENTRY(test_an_unmap_after_the_look_up_is_not_lost),
        ENTRY(test_an_unmap_that_has_left_the_log_is_not_lost),
        ENTRY(test_an_invalidation_neither_waits_for_the_extents_lock_nor_is_lost),
    };

    return RUN_TESTS(tests);
}
