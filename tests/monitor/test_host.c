/* The kernel monitor does not disturb the program's memory, its signals or its children. */
#include <signal.h>

#include "monitor/inspect.h"

static bool all_zero(const char *memory, size_t length)
{
    return !memory[0] && memcmp(memory, memory + 1, length - 1) == 0;
}

TEST(test_untouched_and_discarded_pages_read_as_zero)
{
    struct recorder *const recorder = open_watching();
    char *const memory = map_pages(64);
    int ends[2];

    use_and_hit(recorder, memory, PAGE);
    assert_true(all_zero(memory, 32 * PAGE));
    /* A system call can fault an untouched page in too, for reading and for writing. */
    assert_int_equal(pipe(ends), 0);
    assert_int_equal(write(ends[1], memory + 40 * PAGE, 8), 8);
    assert_int_equal(read(ends[0], memory + 50 * PAGE, 8), 8);
    memset(memory, 1, 64 * PAGE);
    assert_int_equal(madvise(memory, 64 * PAGE, MADV_DONTNEED), 0);
    assert_true(all_zero(memory, 64 * PAGE));
    close(ends[0]);
    close(ends[1]);
    unmap_pages(memory, 64);
    recorder_close(recorder);
}

TEST(test_mremap_of_a_partly_cached_mapping_works)
{
    struct recorder *const recorder = open_watching();
    char *const memory = map_pages(16);

    memset(memory, 7, 16 * PAGE);
    use_and_hit(recorder, memory + 4 * PAGE, 2 * PAGE);
    char *const moved = mremap(memory, 16 * PAGE, 64 * PAGE, MREMAP_MAYMOVE);
    assert_true(moved != MAP_FAILED && moved != memory);
    assert_int_equal(moved[0] + moved[5 * PAGE] + moved[16 * PAGE - 1] + moved[16 * PAGE], 21);
    assert_false(is_cached(recorder, memory + 4 * PAGE, PAGE, 0));
    assert_int_equal(use_and_hit(recorder, moved + 60 * PAGE, PAGE), 2);
    assert_int_equal(munmap(moved, 64 * PAGE) | munmap(memory - PAGE, PAGE) | munmap(memory + 16 * PAGE, PAGE), 0);
    WAIT_UNTIL(get(&recorder->unpins) == 2);
    recorder_close(recorder);
}

TEST(test_hits_and_releases_keep_errno)
{
    struct recorder *const recorder = open_watching();
    char *const memory = map_pages(1);

    use_and_hit(recorder, memory, PAGE);
    errno = EDOM;
    use(recorder, memory, PAGE, 0);
    assert_int_equal(errno, EDOM);
    unmap_pages(memory, 1);
    recorder_close(recorder);
}

TEST(test_memory_stays_bounded_while_the_program_only_unmaps)
{
    require_monitor();
    struct recorder *const recorder = recorder_open(PINCACHE_MONITOR_KERNEL, PINCACHE_RECLAIM_MANUAL);
    const size_t pages = shrunk(100000);
    char *const memory = map_pages(pages);
    size_t resident = 0;

    use_and_hit(recorder, memory, pages * PAGE);
    for (size_t i = 0; i < pages; i++) {
        assert_int_equal(madvise(memory + i * PAGE, PAGE, MADV_DONTNEED), 0);
        /* The raw call, for which a sanitizer writes no shadow memory. */
        assert_true(syscall(SYS_mmap, memory + i * PAGE, PAGE, 0L, (long)(MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED), -1L,
                            0L) > 0);
        if (i == pages / 10)
            resident = status_of("RssAnon");
    }
    /* Less than two bytes an event. A sanitizer's own history grows, up to a limit. */
    assert_in_range(status_of("RssAnon"), 0, resident + (SANITIZED ? 65536 : 256));
    assert_int_equal(stats_of(recorder->cache).invalidations, 1);
    unmap_pages(memory, pages);
    recorder_close(recorder);
}

static counter handled;

static void handle(int number)
{
    (void)number;
    tally(&handled);
    pincache_invalidate_all(fake_page(0), PAGE);
}

static void signal_any(pid_t thread, bool ours)
{
    (void)ours;
    tgkill(getpid(), thread, SIGUSR1);
}

static void signal_ours(pid_t thread, bool ours)
{
    CHECK(!ours || tgkill(getpid(), thread, SIGUSR1) == 0);
}

static void keep_signalling(struct crew *crew, size_t index)
{
    (void)index;
    while (!get(&crew->stopping))
        each_thread(signal_any);
}

TEST(test_unmaps_return_and_invalidate_under_a_storm_of_signals)
{
    struct recorder *const recorder = open_watching();
    char *const memory = map_pages(1);
    struct crew crew;

    /* Without SA_RESTART, so that a signal interrupts any call that it can. */
    assert_int_equal(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handle}, NULL), 0);
    each_thread(signal_ours);
    give_it_time();
    assert_int_equal(get(&handled), 0);

    crew_start(&crew, 1, keep_signalling, NULL);
    for (uint64_t round = 1; round <= shrunk(3000) || get(&handled) < 100; round++) {
        assert_int_equal(use(recorder, memory, PAGE, 0), round);
        assert_int_equal(round % 2 ? munmap(memory, PAGE) : madvise(memory, PAGE, MADV_DONTNEED), 0);
        if (round % 2)
            map_again(memory, PAGE);
    }
    crew_stop(&crew);
    unmap_pages(memory, 1);
    recorder_close(recorder);
}

static void keep_unmapping(struct crew *crew, size_t index)
{
    (void)index;
    while (!get(&crew->stopping)) {
        char *const memory = map_pages(2);

        use(crew->shared, memory, 2 * PAGE, 0);
        pincache_invalidate_all(memory, 1);
        unmap_pages(memory, 2);
    }
}

TEST(test_caches_come_and_go_while_other_threads_unmap)
{
    struct recorder *const lasting = open_watching();
    char *const memory = map_pages(1);
    struct crew crew;

    crew_start(&crew, 2, keep_unmapping, lasting);
    for (size_t round = 0; round < shrunk(500); round++) {
        struct recorder *const recorder = recorder_open(PINCACHE_MONITOR_KERNEL, round % 2);

        assert_int_equal(use(recorder, memory, PAGE, 0), 1);
        assert_int_equal(madvise(memory, PAGE, MADV_DONTNEED), 0);
        assert_int_equal(use(recorder, memory, PAGE, 0), 2);
        recorder_close(recorder);
    }
    crew_stop(&crew);
    unmap_pages(memory, 1);
    recorder_close(lasting);
}

struct family {
    struct recorder *recorder;
    char *memory;
    struct pincache_lease *leases[3];
    struct stop stop;
};

static int stop_on_the_last_page(struct recorder *recorder, struct registration *registration)
{
    struct family *const family = recorder->shared;

    if (registration->region.addr == family->memory + PAGE)
        stop_here(&family->stop);
    return 0;
}

static void *use_the_last_page(void *argument)
{
    const struct family *const family = argument;

    use(family->recorder, family->memory + PAGE, PAGE, 0);
    return NULL;
}

static void check_inherited_is_inert(const struct family *family)
{
    struct pincache *const cache = family->recorder->cache;
    struct pincache_stats stats = {.struct_size = sizeof(stats)};
    struct pincache_lease *lease;

    CHECK(pincache_acquire(cache, family->memory, PAGE, 0, &lease) == -ECHILD);
    CHECK(pincache_lookup(cache, family->memory, PAGE, 0, &lease) == -ECHILD);
    CHECK(pincache_acquire_tagged(cache, family->memory, PAGE, 0, 1, NULL, &lease) == -ECHILD);
    CHECK(pincache_progress(cache, 1) == -ECHILD && pincache_flush(cache) == -ECHILD && pincache_fd(cache) == -ECHILD);
    CHECK(pincache_evict(cache, 1) == -ECHILD);
    CHECK(pincache_get_stats(cache, &stats) == -ECHILD && pincache_dump(cache, stdout) == -ECHILD);
    CHECK(pincache_close(cache) == -ECHILD && pincache_force_close(cache) == -ECHILD);
    pincache_invalidate(cache, family->memory, PAGE);
    pincache_invalidate_all(family->memory, PAGE);
    CHECK(find_descriptor("userfaultfd") < 0);
}

static void watch_anew(void *argument)
{
    const struct family *const family = argument;

    check_inherited_is_inert(family);
    CHECK(munmap(family->memory, 2 * PAGE) == 0);
    map_again(family->memory, 2 * PAGE);

    struct recorder *const own = recorder_open(PINCACHE_MONITOR_KERNEL, PINCACHE_RECLAIM_THREAD);
    for (uint64_t round = 1; round <= 300; round++) {
        CHECK(use_and_hit(own, family->memory, PAGE) == round);
        CHECK(madvise(family->memory, PAGE, MADV_DONTNEED) == 0);
    }
    WAIT_UNTIL(get(&own->unpins) == 300);
    recorder_close(own);
}

static void be_the_child(void *argument)
{
    const struct family *const family = argument;

    for (size_t i = 0; i < ARRAY_SIZE(family->leases); i++)
        pincache_release(family->leases[i]);
    watch_anew(argument);
    in_child(watch_anew, argument);
    CHECK(get(&family->recorder->unpins) == 0 && get(&family->recorder->closes) == 0);
}

TEST(test_fork_while_a_thread_is_in_pin)
{
    struct family family = {.recorder = open_watching(), .memory = map_pages(2)};

    family.recorder->on_pin = stop_on_the_last_page;
    family.recorder->shared = &family;
    /* The first page gets a right that the last does not, so that their regions do not merge. */
    use(family.recorder, family.memory, PAGE, PINCACHE_REMOTE_READ);
    family.leases[0] = lease_on(family.recorder, family.memory, PAGE, 0);
    family.leases[1] = pincache_retain(family.leases[0]);
    family.leases[2] = lease_on(family.recorder, family.memory, PAGE, PINCACHE_UNCACHED);
    const pthread_t thread = spawn(use_the_last_page, &family);
    WAIT_UNTIL(get(&family.stop.arrived));
    in_child(be_the_child, &family);
    set(&family.stop.open, 1);
    join(thread);

    for (size_t i = 0; i < ARRAY_SIZE(family.leases); i++)
        pincache_release(family.leases[i]);
    assert_int_equal(use(family.recorder, family.memory, PAGE, 0), 1);
    assert_int_equal(madvise(family.memory, PAGE, MADV_DONTNEED), 0);
    assert_int_equal(use(family.recorder, family.memory, PAGE, 0), 4);
    unmap_pages(family.memory, 2);
    recorder_close(family.recorder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_untouched_and_discarded_pages_read_as_zero),
        ENTRY(test_mremap_of_a_partly_cached_mapping_works),
        ENTRY(test_hits_and_releases_keep_errno),
        ENTRY(test_memory_stays_bounded_while_the_program_only_unmaps),
        ENTRY(test_unmaps_return_and_invalidate_under_a_storm_of_signals),
        ENTRY(test_caches_come_and_go_while_other_threads_unmap),
        ENTRY(test_fork_while_a_thread_is_in_pin),
    };

    return RUN_TESTS(tests);
}
