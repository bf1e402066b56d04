/* pincache_revoke says whether its region's key is dead. */
#include "support/recorder.h"

TEST(test_the_last_lease_of_any_kind_is_unpinned_inside_revoke_and_no_other_region)
{
    const unsigned kinds[] = {0, PINCACHE_STABLE, PINCACHE_UNCACHED};
    struct recorder *const recorder = open_manual();

    use(recorder, fake_page(9), PAGE, 0);
    pincache_invalidate(recorder->cache, fake_page(9), PAGE);
    for (unsigned way = 0; way < 8 * ARRAY_SIZE(kinds); way++) {
        struct pincache_lease *lease = lease_on(recorder, fake_page(0), PAGE, kinds[way / 8]);
        const uint64_t number = registration_of(lease)->number;

        if (way & 1)
            is_cached(recorder, fake_page(0), PAGE, 0);
        if (way & 2)
            pincache_invalidate(recorder->cache, fake_page(0), PAGE);
        if (way & 4) {
            struct pincache_lease *const counted = pincache_retain(lease);

            pincache_release(lease);
            lease = counted;
        }
        assert_int_equal(pincache_revoke(lease), 0);
        assert_int_equal(times_unpinned(recorder, number), 1);
        assert_int_equal(get(&recorder->unpins), way + 1);
    }
    assert_int_equal(pincache_revoke(NULL), -EINVAL);
    recorder_close(recorder);
}

TEST(test_a_region_with_another_lease_dies_and_goes_after_that)
{
    for (int counted = 0; counted < 2; counted++) {
        struct recorder *const recorder = open_manual();
        struct pincache_lease *const lease = lease_on(recorder, fake_page(0), PAGE, 0);
        struct pincache_lease *const other = counted ? pincache_retain(lease) : lease_on(recorder, fake_page(0), 1, 0);

        assert_int_equal(pincache_revoke(lease), -EBUSY);
        assert_false(is_cached(recorder, fake_page(0), PAGE, 0));
        assert_int_equal(pincache_progress(recorder->cache, 1), 0);
        assert_int_equal(registration_of(other)->number, 1);
        pincache_release(other);
        assert_int_equal(pincache_progress(recorder->cache, 1), 1);
        recorder_close(recorder);
    }
}

static int fail_with(struct recorder *recorder, const struct registration *registration)
{
    (void)registration;
    return *(const int *)recorder->shared;
}

TEST(test_revoke_gives_the_error_of_unpin_which_is_tried_again)
{
    const int errors[][2] = {{-EPERM, -EPERM}, {-EBUSY, -EIO}};

    setenv("PINCACHE_LOG", "off", 1);
    for (size_t i = 0; i < ARRAY_SIZE(errors); i++) {
        struct recorder *const recorder = open_manual();
        int error = errors[i][0];

        recorder->on_unpin = fail_with;
        recorder->shared = &error;
        assert_int_equal(pincache_revoke(lease_on(recorder, fake_page(0), PAGE, 0)), errors[i][1]);
        assert_int_equal(pincache_flush(recorder->cache), -EIO);
        error = 0;
        assert_int_equal(pincache_flush(recorder->cache), 0);
        assert_int_equal(get(&recorder->unpins), 1);
        recorder_close(recorder);
    }
    unsetenv("PINCACHE_LOG");
}

static void revoke_often(struct crew *crew, size_t index)
{
    struct recorder *const recorder = crew->shared;

    for (size_t i = 0; i < 1000; i++) {
        struct pincache_lease *const lease = lease_on(recorder, lone_page(0), PAGE, 0);
        const uint64_t number = registration_of(lease)->number;

        if (i % 7 == index)
            pincache_invalidate(recorder->cache, lone_page(0), PAGE);
        const int error = pincache_revoke(lease);
        CHECK(error == -EBUSY || (error == 0 && times_unpinned(recorder, number) == 1));
    }
}

TEST(test_threads_may_revoke_one_region_at_once)
{
    struct recorder *const recorder = open_threaded();
    struct crew crew;

    crew_start(&crew, 4, revoke_often, recorder);
    crew_join(&crew);
    WAIT_UNTIL(get(&recorder->unpins) == get(&recorder->pins));
    recorder_close(recorder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_the_last_lease_of_any_kind_is_unpinned_inside_revoke_and_no_other_region),
        ENTRY(test_a_region_with_another_lease_dies_and_goes_after_that),
        ENTRY(test_revoke_gives_the_error_of_unpin_which_is_tried_again),
        ENTRY(test_threads_may_revoke_one_region_at_once),
    };

    return RUN_TESTS(tests);
}
