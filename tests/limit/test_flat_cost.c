/*
 * No call gets slower with the number of leased or dead regions, of threads that have exited, or of earlier windows.
 *
 * These tests read no clock. Each repeats a call so often that a linear cost would make the test miss its deadline.
 */
#include <pincache/tree.h>

#include "support/recorder.h"

#define MANUAL PINCACHE_RECLAIM_MANUAL

static size_t scaled(size_t count)
{
    return SANITIZED ? count / 10 : count;
}

/* The leases come from hits, so the CLOCK hand learns of each only when it reaches that region. */
static struct pincache_lease **lease_many(struct recorder *recorder, size_t count)
{
    struct pincache_lease **const leases = calloc(count, sizeof(struct pincache_lease *));

    for (size_t i = 0; i < count; i++)
        use(recorder, lone_page(i), PAGE, 0);
    for (size_t i = 0; i < count; i++)
        leases[i] = lease_on(recorder, lone_page(i), PAGE, 0);
    return leases;
}

static void release_all(struct pincache_lease **leases, size_t count)
{
    for (size_t i = 0; i < count; i++)
        pincache_release(leases[i]);
    free(leases);
}

TEST(test_among_many_leases_a_refusal_is_quick_and_each_release_makes_room_at_once)
{
    const size_t count = scaled(60000);
    struct recorder *const recorder = open_limited(0, count, MANUAL);
    struct pincache_lease **const leases = lease_many(recorder, count);
    struct random random = random_stream(0);

    for (size_t i = 0; i < count; i++) {
        const size_t one = random_below(&random, count);

        assert_int_equal(try_use(recorder, lone_page(count + i), PAGE, 0), -EAGAIN);
        pincache_release(leases[one]);
        leases[one] = lease_on(recorder, lone_page(count + i), PAGE, 0);
    }
    assert_int_equal(stats_of(recorder->cache).evictions, count);
    assert_int_equal(stats_of(recorder->cache).refusals, count);
    release_all(leases, count);
    assert_int_equal(stats_of(recorder->cache).regions, count);
    assert_int_equal(pincache_evict(recorder->cache, SIZE_MAX), count);
    recorder_close(recorder);
}

TEST(test_progress_is_quick_beside_many_regions_that_are_dead_but_leased)
{
    const size_t count = scaled(100000);
    struct recorder *const recorder = open_limited(0, SIZE_MAX, MANUAL);
    struct pincache_lease **const leases = lease_many(recorder, count);

    pincache_invalidate(recorder->cache, fake_page(0), SIZE_MAX);
    for (size_t i = count; i-- > 0;) {
        assert_int_equal(pincache_progress(recorder->cache, 16), 0);
        pincache_release(leases[i]);
        assert_int_equal(pincache_progress(recorder->cache, 16), 1);
    }
    free(leases);
    recorder_close(recorder);
}

static void use_and_wait_for_all(struct crew *crew, size_t index)
{
    static counter arrived;

    use(crew->shared, lone_page(100000 + index % 2), PAGE, 0);
    bump(&arrived);
    while (get(&arrived) < crew->count)
        usleep(5000);
}

TEST(test_threads_that_have_exited_keep_no_share_and_lose_no_hits)
{
    enum { THREADS = 200, WINDOWS = 2000 };
    struct recorder *const recorder = open_limited(256 * MIB, 0, MANUAL);
    struct random random = random_stream(0);
    struct crew crew;

    crew_start(&crew, THREADS, use_and_wait_for_all, recorder);
    crew_join(&crew);
    const struct pincache_stats after = stats_of(recorder->cache);
    assert_int_equal(after.hits + after.misses, THREADS);

    uint64_t pins = 0;
    for (size_t i = 0; i < 2 * (size_t)WINDOWS; i++) {
        pins = i == WINDOWS ? get(&recorder->pins) : pins;
        use(recorder, fake_page(random_below(&random, 63 * MIB / PAGE)), MIB, 0);
    }
    assert_in_range(get(&recorder->pins) - pins, 0, WINDOWS / 20);
    recorder_close(recorder);
}

static void slide(uint64_t tag, bool upwards)
{
    const size_t count = scaled(60000);
    struct recorder *const recorder = open_manual();
    struct pincache_lease *lease;

    for (size_t i = 0; i < count; i++) {
        const char *const addr = fake_page(upwards ? i : count - i);

        if (tag)
            assert_int_equal(pincache_acquire_tagged(recorder->cache, addr, count * PAGE, 0, tag, NULL, &lease), 0);
        else
            lease = lease_on(recorder, addr, count * PAGE, PINCACHE_STABLE);
        pincache_release(lease);
    }
    assert_int_equal(get(&recorder->pins), count);
    if (tag) {
        assert_int_equal(pincache_acquire_tagged(recorder->cache, fake_page(count), 1, 0, tag + 1, NULL, &lease), 0);
        pincache_release(lease);
        assert_int_equal(stats_of(recorder->cache).invalidations, count - upwards);
    }
    recorder_close(recorder);
}

TEST(test_a_tagged_or_stable_window_slides_at_an_even_cost)
{
    for (unsigned way = 0; way < 4; way++)
        slide(way / 2, way % 2);
}

TEST(test_a_miss_finds_another_tag_behind_many_windows_of_its_own)
{
    struct recorder *const recorder = open_manual();
    struct pincache_lease *lease;

    assert_int_equal(pincache_acquire_tagged(recorder->cache, fake_page(299), 1, 0, 2, NULL, &lease), 0);
    pincache_release(lease);
    for (size_t i = 0; i <= 100; i++) {
        assert_int_equal(stats_of(recorder->cache).invalidations, 0);
        assert_int_equal(pincache_acquire_tagged(recorder->cache, fake_page(i), 200 * PAGE, 0, 1, NULL, &lease), 0);
        pincache_release(lease);
    }
    assert_int_equal(stats_of(recorder->cache).invalidations, 1);
    recorder_close(recorder);
}

TEST(test_dead_regions_count_by_their_bytes_too)
{
    struct recorder *const recorder = open_manual();

    for (size_t i = 0; i < 600; i++) {
        const char *const buffer = fake_page(0) + i * 64 * MIB;

        use(recorder, buffer, 40 * MIB, 0);
        assert_in_range(get(&recorder->regions), 1, 2);
        pincache_invalidate(recorder->cache, buffer, 40 * MIB);
    }
    recorder_close(recorder);
}

TEST(test_flush_gives_the_memory_of_many_regions_back)
{
    struct recorder *const recorder = open_limited(0, SIZE_MAX, MANUAL);
    const size_t before = status_of("RssAnon"), count = scaled(300000);

    for (size_t i = 0; i < count; i++)
        use(recorder, lone_page(i), PAGE, 0);
    const size_t full = status_of("RssAnon");
    assert_int_equal(pincache_flush(recorder->cache), 0);
    /* The recorder's own blocks stay with malloc. A sanitizer keeps a shadow of everything. */
    if (!SANITIZED)
        assert_in_range(status_of("RssAnon"), 0, before + (full - before) - count * 120 / 1024);
    for (size_t i = 0; i < count / 10; i++)
        use_and_hit(recorder, lone_page(i), PAGE);
    assert_int_equal(pincache_evict(recorder->cache, SIZE_MAX), count / 10);
    recorder_close(recorder);
}

struct blocked_dump {
    struct recorder *recorder;
    struct stop stop;
    size_t writes;
};

static ssize_t block_on_a_later_write(void *cookie, const char *text, size_t length)
{
    struct blocked_dump *const dump = cookie;

    (void)text;
    if (++dump->writes == 3)
        stop_here(&dump->stop);
    return (ssize_t)length;
}

static void *dump_and_block(void *argument)
{
    struct blocked_dump *const dump = argument;
    FILE *const out = fopencookie(dump, "w", (cookie_io_functions_t){.write = block_on_a_later_write});

    CHECK(setvbuf(out, NULL, _IONBF, 0) == 0 && pincache_dump(dump->recorder->cache, out) == 0);
    fclose(out);
    return NULL;
}

TEST(test_a_dump_that_blocks_holds_up_no_grace_period)
{
    struct blocked_dump dump = {.recorder = open_manual()};
    struct pincache_tree *tree;

    for (size_t i = 0; i < 10; i++)
        use(dump.recorder, lone_page(i), PAGE, 0);
    assert_int_equal(pincache_tree_create(NULL, NULL, &tree), 0);
    const pthread_t thread = spawn(dump_and_block, &dump);
    WAIT_UNTIL(get(&dump.stop.arrived));
    assert_int_equal(pincache_tree_clean(tree), 0);
    set(&dump.stop.open, 1);
    join(thread);
    pincache_tree_destroy(tree);
    recorder_close(dump.recorder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_among_many_leases_a_refusal_is_quick_and_each_release_makes_room_at_once),
        ENTRY(test_progress_is_quick_beside_many_regions_that_are_dead_but_leased),
        ENTRY(test_threads_that_have_exited_keep_no_share_and_lose_no_hits),
        ENTRY(test_a_tagged_or_stable_window_slides_at_an_even_cost),
        ENTRY(test_a_miss_finds_another_tag_behind_many_windows_of_its_own),
        ENTRY(test_dead_regions_count_by_their_bytes_too),
        ENTRY(test_flush_gives_the_memory_of_many_regions_back),
        ENTRY(test_a_dump_that_blocks_holds_up_no_grace_period),
    };

    return RUN_TESTS(tests);
}
